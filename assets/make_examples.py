"""Trains and writes the built-in examples, and prints their accuracy on held-out images in LiteRT.

    python -m assets.make_examples

The images are scikit-learn's copy of "Optical Recognition of Handwritten Digits" by E. Alpaydin and
C. Kaynak (1998), from the UCI Machine Learning Repository, CC BY 4.0.
"""

import numpy as np
from sklearn.datasets import load_digits

from assets.examples import layers
from assets.examples.export import export_model
from assets.examples.loop import build_square_root_loop
from assets.examples.training import INPUT, train_layers
from neurun_viz.examples import EXAMPLES
from tests.support.oracles import run_litert

LABELS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
SAMPLE_DIGIT = 3
HELD_OUT_COUNT = 360
DEAD_CHANNEL = 5
CREDIT = "Trained on the UCI handwritten digits (E. Alpaydin and C. Kaynak, CC BY 4.0)"


def build_classifier(rng, *, normalized=False):
    stem = layers.Conv("stem/relu6", INPUT, (16, 3, 3, 1), rng, "RELU6")
    narrow = layers.Conv("block/narrow/relu", stem.name, (8, 1, 1, 16), rng, "RELU")
    spatial = layers.Depthwise("block/spatial/relu", stem.name, (1, 3, 3, 16), rng, "RELU")
    wide = layers.Conv("block/wide/relu", spatial.name, (8, 1, 1, 16), rng, "RELU")
    concat = layers.Concat("block/concat", narrow.name, wide.name)
    project = layers.Conv("block/project/conv", concat.name, (16, 1, 1, 16), rng)
    residual = layers.Add("block/residual", stem.name, project.name, activation="RELU")
    pool = layers.MaxPool("block/pool", residual.name)
    network = [stem, narrow, spatial, wide, concat, project, residual, pool]
    if normalized:
        # No gradient passes a ReLU that never fires, so this channel stays zero during training.
        project.parameters[1][DEAD_CHANNEL] = -12
        mean = layers.ChannelMean("norm/mean", pool.name)
        network += [mean, layers.Divide("norm/divide", pool.name, mean.name)]
    features = layers.Conv("head/features/relu", network[-1].name, (24, 3, 3, 16), rng, "RELU")
    average = layers.AveragePool("head/pool", features.name)
    flat = layers.Flatten("head/flatten/reshape", average.name, 96)
    logits = layers.Dense("head/dense/logits", flat.name, (10, 96), rng)
    return [*network, features, average, flat, logits, layers.Softmax("scores", logits.name)]


def save_example(name, writer, sample):
    writer.save(EXAMPLES[name].model)
    np.save(EXAMPLES[name].input, sample)


def print_accuracy(name, images, digits):
    results = run_litert(EXAMPLES[name].model.read_bytes(), *([image[None]] for image in images))
    correct_count = sum(scores.argmax() == digit for (scores,), digit in zip(results, digits, strict=True))
    print(f"{name}: {correct_count} of {len(digits)} test images correct ({correct_count / len(digits):.1%})")


def main():
    rng = np.random.default_rng(0)
    data = load_digits()
    order = rng.permutation(len(data.target))
    test_images, images = np.split((data.images[order, ..., None] / 16).astype(np.float32), [HELD_OUT_COUNT])
    test_digits, digits = np.split(data.target[order], [HELD_OUT_COUNT])
    test_int8 = (np.round(test_images * 255) - 128).astype(np.int8)
    sample = np.flatnonzero(test_digits == SAMPLE_DIGIT)[:1]

    network = build_classifier(rng)
    train_layers(network, images, digits, rng)
    save_example("digits", export_model(network, images, CREDIT), test_images[sample])
    save_example("digits-int8", export_model(network, images, CREDIT, int8=True), test_int8[sample])
    print_accuracy("digits", test_images, test_digits)
    print_accuracy("digits-int8", test_int8, test_digits)

    network = build_classifier(rng, normalized=True)
    train_layers(network, images, digits, rng)
    save_example("digits-nan", export_model(network, images, CREDIT), test_images[sample])

    save_example("loop", build_square_root_loop(), np.array([[2, 9, 16, 100]], np.float32))
    EXAMPLES["digits"].labels.write_text("\n".join(LABELS) + "\n")


if __name__ == "__main__":
    main()
