from collections import Counter

import numpy as np
import pytest

import neurun_viz as nv
from neurun_viz.core.console.completion import complete_line
from neurun_viz.core.console.session import COMMANDS
from tests.support.debugging import TARGETS, create_debugger, create_stream_debugger, open_example_session


def execute_lines(session, *lines):
    """Execute `lines` and return the text of the last reply."""
    return [str(session.execute(line)) for line in lines][-1]


def get_state(session):
    debugger = session.debugger
    run = debugger.position, debugger.plan, dict(debugger.breakpoints), list(debugger.edits)
    return *run, session.selection, session.view, session.display, session.overlay_name, list(session.watches)


def test_summary_only_skips_full_text():
    session = open_example_session()
    with pytest.raises(nv.NeurunError, match="only one element"):
        execute_lines(session, "continue", "sheet")
    assert session.display == "values"
    assert session.execute("sheet", summary_only=True).summary == () and session.display == "sheet"


def test_commands_have_help_and_unique_keys_and_names():
    commands = COMMANDS
    for name_groups in ((tuple(c.keys) for c in commands), ((c.name, *c.aliases) for c in commands)):
        assert [identifier for identifier, count in Counter(sum(name_groups, ())).items() if count > 1] == []
    listing = execute_lines(open_example_session(), "help")
    for command in commands:
        assert command.keys and command.summary.endswith(".") and command.summary in listing
        assert command.is_required == (command.usage[:1] not in ("", "[")), command.name
        assert all(COMMANDS.get_command(name.upper()) is command for name in (command.name, *command.aliases))


@pytest.mark.parametrize("name", ["digits-int8", "loop"])
def test_execute_error_leaves_session_unchanged(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    session, replies = open_example_session(name, "acl_cl"), Counter()
    for command in COMMANDS:
        for argument in ("", "1", "-1", "%999", "#999", "out[", "out[99]", "nonsense", "'", "= 1", "%0 = x"):
            session.debugger.goto(3)
            before = get_state(session)
            try:
                session.execute(f"{command.name} {argument}")
                replies[command.name] += 1
            except nv.NeurunError as error:
                assert "\n" not in str(error) and get_state(session) == before, (command.name, argument)
    assert len(replies) > 50 and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("nxet", "Did you mean 'next'"),
        ("restart now", "takes no argument"),
        ("break", "usage: break CONDITION"),
        ("print scors", "Did you mean 'scores'"),
        ("print stem/relu6.max()", "write `stem/relu6` in backticks"),
        ("print scores", "#12 SOFTMAX has not run"),
        ("print out.max", "Call it with"),
        ("print out.__class__", "underscore"),
        ("print out[Q=1]", "unknown axis 'Q'"),
        ("watch out[9]", "out of bounds"),
        ("set out", "expected OPERAND = VALUE"),
        ("set out += 1", "expected OPERAND = VALUE"),
        ("set out * 2 = 1", "cannot be set"),
        ("set out = missing.npy", "missing.npy"),
        ("explain C=1", "expected one element"),
        ("target acl", "Did you mean 'acl_cl'"),
        ("undo", "no edit"),
    ],
)
def test_execute_error_names_cause(line, cause):
    session = open_example_session()
    session.execute("next")
    before = get_state(session)
    with pytest.raises(nv.NeurunError, match=cause):
        session.execute(line)
    assert get_state(session) == before


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("%3[C=2,H=1:3]", lambda stored, real: stored[:, 1:3, :, 2]),
        ("stem/relu6[0,1]", lambda stored, real: stored[0, 1]),
        ("real(`stem/relu6`)[C=-1].max()", lambda stored, real: real[..., -1].max()),
        ("real(in0[W=2])", lambda stored, real: real[:, :, 2]),
        ("%3 * 100 - %3", lambda stored, real: stored.astype(int) * 99),
        ("abs(%3).max() %5", lambda stored, real: 128 % 5),
        ("-%3", lambda stored, real: -stored.astype(int)),
        ("np.count_nonzero(%3 > 0) + len(out)", lambda stored, real: (stored > 0).sum() + 1),
    ],
)
def test_print_matches_numpy(expression, expected):
    session = open_example_session("digits-int8")
    session.execute("next 2")
    stored, scale = session.debugger.value("%3"), session.names.get_operand((0, 3)).quantization.scale
    real = (stored.astype(np.float32) + 128) * np.float32(scale)
    np.testing.assert_array_equal(session.execute(f"print {expression}").value, expected(stored, real))


def test_print_resolves_ambiguous_keys():
    model = 'g (float[1] out, float[1] "if", float[1] "a.npy") => (float[1] y) { y = Sum(out, "if", "a.npy") }'
    session = nv.Session(create_debugger(model, {"out": [1.0], "if": [2.0], "a.npy": [4.0]}))
    assert execute_lines(session, "next", "print `out` + `if` + out0") == "[10.]"
    assert execute_lines(session, "set if = a.npy", "print y").endswith("[9.]")


def test_commands_accept_sequences_strings_scalars_and_empty_tensors():
    model = """g (float[2] x, string[1] t) => (seq(float[2]) s, string[1] u, float z, float[?] e) {
        n = Neg(x) s = SequenceConstruct(x, n) u = Identity(t) z = ReduceSum<keepdims = 0>(x)
        none = Less(x, n) e = Compress(x, none) }"""
    session = nv.Session(create_debugger(model, {"x": [1.0, 2.0], "t": ["é\x1b"]}))
    assert "sequence of 2" in execute_lines(session, "continue", "outputs")
    assert session.execute("stats s[1]").value.minimum == -2
    assert execute_lines(session, "print u").endswith(r"['é\\x1b']")
    assert execute_lines(session, "set z = z * 2", "print z").endswith("6.")
    assert execute_lines(session, "stats e").endswith("no elements")


@pytest.mark.parametrize("target", TARGETS)
def test_cursor_is_independent_of_position(target):
    session = open_example_session("digits", target)
    assert execute_lines(session, "find depthwise").startswith("#2 DEPTHWISE_CONV_2D")
    assert execute_lines(session, "def").startswith("#0 CONV_2D, %3")
    assert [execute_lines(session, "uses").split()[0] for _ in range(4)] == ["#1", "#2", "#6", "#1"]
    assert execute_lines(session, "return").startswith("#6 ADD") and session.debugger.position == 0
    assert "ran #6 ADD" in execute_lines(session, "until")
    assert "ran #1 CONV_2D" in execute_lines(session, "until #1")
    assert execute_lines(session, "select #9", "here").startswith("#2")


def test_continue_reports_breakpoint_and_watches():
    session = open_example_session()
    assert execute_lines(session, "select #5", "toggle") == "breakpoint 1: #5 (#5 CONV_2D)"
    assert execute_lines(session, "watch %6.shape[-1]").endswith("no value yet")
    assert execute_lines(session, "continue") == "breakpoint before #5 CONV_2D\nwatch 1: %6.shape[-1] = 8"
    assert execute_lines(session, "toggle", "unwatch 1", "breakpoints") == "no breakpoints or watches"
    assert execute_lines(session, "reverse") == "step 0, next #0 CONV_2D"


def test_target_drops_breakpoints_on_removed_operations():
    session = open_example_session("digits", "acl_cl")
    execute_lines(session, "break Permute", "break #12", "continue", "continue")
    assert execute_lines(session, "target cpu", "breakpoints") == "breakpoint 2: #12 (#12 SOFTMAX)"
    assert "ran #10 RESHAPE" in execute_lines(session, "next")


def test_displays_show_known_value():
    session = nv.Session(
        create_debugger("g (float[2,2] x) => (float[2,2] y) { y = Neg(x) }", {"x": [[0, 4], [np.nan, 2]]})
    )
    assert session.execute("heatmap x").lines[1:] == ("··██", "!!▒▒", "· 0 to █ 4")
    assert session.execute("channels x").lines[-1].split()[:5] == ["1", "2", "4", "3", "1"]
    assert sum(int(line.split()[1]) for line in session.execute("histogram x").lines[2:-2]) == 3


def test_slice_and_channel_select_elements():
    session = open_example_session("digits-int8")
    assert execute_lines(session, "next", "channel 15").startswith("%3[N=0,C=15]")
    assert execute_lines(session, "next-channel").startswith("%3[N=0,C=0]")
    assert str(session.debugger.value("%3")[0, 2, 3, 1]) in execute_lines(session, "slice H=2,W=3,C=1").split()
    assert execute_lines(session, "continue", "top 1").split()[-1] == "three"


def test_save_and_set_use_npy_files(tmp_path):
    session, path = open_example_session("digits-int8"), tmp_path / "a b.npy"
    session.execute(f"save '{path}' %4[2]")
    np.testing.assert_array_equal(np.load(path), session.debugger.value("%4")[2], strict=True)
    np.save(path, np.full((1, 1, 16), 0.1, np.float32))
    session.execute(f"set %4[5] = {path}")
    scale = session.names.get_operand((0, 4)).quantization.scales[5]
    assert (session.debugger.value("%4")[5] == round(0.1 / scale)).all()


def test_plot_reads_variable_per_frame():
    session, means = nv.Session(create_stream_debugger(3, history_bytes=0)), []
    for _ in range(3):
        session.execute("frame")
        means.append(session.debugger.value("memory")[..., 1].mean())
    np.testing.assert_allclose(session.execute("plot memory[..., 1]").value[:, 1], means, rtol=1e-5)
    assert execute_lines(session, "variables").startswith("memory  float32")


def test_export_includes_overlay(tmp_path):
    execute_lines(open_example_session(), "next 2", "overlay bytes", f"export {tmp_path / 'step.svg'}")
    assert "bytes written" in (tmp_path / "step.svg").read_text("utf-8")


@pytest.mark.parametrize(
    ("line", "expected"),
    [("histo", "histogram"), ("break DEPTH", "break DEPTHWISE_CONV_2D"), ("p 1+stem/re", "p 1+`stem/relu6`")],
)
def test_complete_line_extends_last_word(line, expected):
    assert complete_line(open_example_session(), line) == [expected]
