"""What each TFLite and Circle operation computes."""
