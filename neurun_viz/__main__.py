from neurun_viz.cli import main

main()
