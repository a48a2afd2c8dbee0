"""Checks that a new definition declares the traits that other modules rely on."""

import onnx.defs

from neurun_viz.core.ir import Domain
from neurun_viz.core.ops import registry


def test_type_rule_is_declared_without_onnx_schema():
    missing = [
        definition.type
        for definition in registry.iter_definitions()
        if definition.dialect == registry.MICROSOFT.name and definition.type_rule is None
    ]
    assert not missing


def test_foldable_operations_are_pure_and_standard():
    foldable = [definition for definition in registry.iter_definitions() if definition.foldable]
    assert foldable
    assert all(definition.is_pure and onnx.defs.has(definition.type) for definition in foldable)


def test_weight_slots_match_input_roles():
    definitions = [d for d in registry.iter_definitions() if d.weight_slots and d.input_roles]
    assert definitions
    for definition in definitions:
        domains = [role and role.domain for role in definition.input_roles]
        weight_slot, bias_slot, *_ = definition.weight_slots
        assert domains[weight_slot] in (Domain.FILTER, Domain.DEPTHWISE_FILTER, Domain.MATRIX), definition.type
        assert bias_slot == (domains.index(Domain.BIAS) if Domain.BIAS in domains else None), definition.type
