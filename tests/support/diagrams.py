"""Builds Plans for rendering tests, and parses SVG output."""

import random
from functools import cache
from xml.etree import ElementTree

from neurun_viz.core.compiler import compile_model
from neurun_viz.core.formats import load
from neurun_viz.examples import EXAMPLES
from tests.support.graphs import GraphBuilder

SVG = "{http://www.w3.org/2000/svg}"


@cache
def compile_example(name="digits-int8", target="acl_cl", **options):
    return compile_model(load(EXAMPLES[name].model), target, **options)


@cache
def build_chain_plan(length):
    """Build a chain of `length` operations, with a skip connection from the first to the last."""
    builder = GraphBuilder()
    first = x = builder.add_operation("RELU", builder.add_input((1, 4)))
    for _ in range(length - 2):
        x = builder.add_operation("TANH", x)
    return compile_model(builder.build_model(builder.add_operation("ADD", x, first)))


def build_random_plan(seed, length):
    """Build `length` operations that each consume 1 to 4 of the 12 preceding operands."""
    rng, builder = random.Random(seed), GraphBuilder()
    operands = [builder.add_input((1, 4)) for _ in range(3)]
    for _ in range(length):
        operands.append(
            builder.add_operation("ADD_N", *rng.sample(operands[-12:], min(len(operands), rng.randint(1, 4))))
        )
    return compile_model(builder.build_model(*operands[-2:]), interpret=True)


def extract_svg_texts(source):
    return [element.text or "" for element in ElementTree.fromstring(source).iter(f"{SVG}text")]
