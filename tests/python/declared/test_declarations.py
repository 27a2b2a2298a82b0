"""Patterns and expressions, which need no compiler, and files of declarations."""

import pytest
from onnx import TensorProto

import opgraft
from opgraft._kernels.assemble import assemble
from opgraft._kernels.binding import Bound
from opgraft._kernels.loading import load_kernels
from tests.support.declared_kernels import SOURCE, launch, scale

F32, F16 = TensorProto.FLOAT, TensorProto.FLOAT16

FILE = f'''import opgraft
opgraft.Kernel("my::Scale", inputs={{"x": "T[*n]"}}, outputs={{"y": "T[*n]"}}, source="""{SOURCE}""",
               launches=opgraft.Launch("scale<T>", "x, y, n, 2.0", grid="n", block=1))
'''


def program_of(inputs, output, types, **changes):
    kernel = scale(inputs=inputs, outputs={"y": output}, launches=[opgraft.Fill("y")], **changes)
    return assemble(Bound(kernel, types, {}), kernel.launches)


@pytest.mark.parametrize(
    "text",
    [
        "a + 2 * b - a // 3",
        "(a - b) % 5 + 7 % (b + 1)",
        "min(a, b, 9) + max(a, 4) + -(-a)",
        "a if a > b else b + 1",
        "(a <= b) + 2 * (a != b) + 4 * (1 < a < 9) + 8 * (a >= b)",
        "(not a) + 2 * (a == 0 or b == 3) + 4 * (a > 1 and b > 1)",
        "cdiv(a, 4) + next_power_of_2(b)",
        "a or b or 7",
        "a and b and a + 2",
        "(0 or a) + (3 and b) + (a and 5 or 9) + +a",
        "a and b // a",
        "(a == 0 or b % a == 1) + 2 * (0 < a < b // a)",
        "(None or '' or 0.0 or a) + (not None) + (not 0.5) + (2 if 'text' else 3)",
        "4 if a > 1 and 'text' or None else 5",
        "((a, 16) == (b, a)) + 2 * ((a, b) != (b, a)) + 4 * ((a,) == (a, b))",
        "(a is None) + 2 * (a is not None) + 4 * (a == 'text')",
        "max((a, b)) + min((a, 3))",
        "50 + a % -7 + (a - 20) % (-b - 1) % 9 + -a // (a + 1)",
    ],
)
def test_an_expression_has_pythons_value_at_build_and_at_run_time(text):
    program = program_of({"x": "T[a, b]"}, f"T[{text}]", [(F32, [None, None])])
    functions = {
        "cdiv": lambda a, b: -(-a // b),
        "next_power_of_2": lambda n: min(2**k for k in range(40) if 2**k >= n),
    }
    for a, b in [(0, 0), (0, 3), (1, 1), (8, 17), (16, 16), (1001, 4096), (4097, 5)]:
        expected = eval(text, {"a": a, "b": b, **functions})
        assert program.output_shapes([[a, b]]) == [[expected]]
        assert (
            Bound(scale(inputs={"x": "T[a, b]"}, outputs={"y": "T[a]"}), [(F32, [a, b])], {}).integer(text) == expected
        )


@pytest.mark.parametrize("text", ["a // b", "a % b", "5 % b", "a % 0", "cdiv(a, b)"])
def test_a_zero_divisor_is_an_error(text):
    with pytest.raises(opgraft.Error, match="divides by zero"):
        program_of({"x": "T[a, b]"}, f"T[{text}]", [(F32, [None, None])]).output_shapes([[3, 0]])


def test_a_test_for_an_absent_input_guards_what_follows():
    bound = Bound(scale(inputs={"x": "T[*n]", "w": "T[*n] | None"}), [(F32, [None])], {})
    assert bound.truth("w is None or w.alignment >= 16") == 1
    assert bound.truth("n > 1 and w and w.size > 1") == 0
    assert bound.evaluate("w or x") is bound.names["x"]
    with pytest.raises(opgraft.Error, match="'w' is absent"):
        bound.truth("w.alignment >= 16")


@pytest.mark.parametrize("text", ["int64[k] < n + 1 | None", "(int64[k] < n + 1) | None", "int64[k] | None < n + 1"])
def test_an_index_input_may_be_optional(text):
    inputs = {"x": "T[n]", "at": text}
    present = program_of(inputs, "T[n]", [(F32, [None]), (TensorProto.INT64, [None])])
    assert present.index_limits([[5], [2]]) == [None, 6]
    assert program_of(inputs, "T[n]", [(F32, [None])]).output_shapes([[5]]) == [[5]]


def test_groups_and_computed_sizes_are_checked_on_each_call():
    inputs = {"x": "T[*rows, d]", "w": "T[*rows, 2 * d]"}
    program = program_of(inputs, "int32[rows, *rows]", [(F32, [None] * 3)] * 2, conditions="d % 4 == 0")
    assert program.output_shapes([[2, 3, 4], [2, 3, 8]]) == [[6, 2, 3]]
    assert program.input_shapes([5, 6, 12]) == [[5, 6, 12], [5, 6, 24]]
    with pytest.raises(opgraft.Error, match=r"'w' has shape \[3, 2, 8\].*where rows is \[2, 3\]"):
        program.output_shapes([[2, 3, 4], [3, 2, 8]])
    with pytest.raises(opgraft.Error, match=r"where 2 \* d is 8"):
        program.output_shapes([[2, 3, 4], [2, 3, 4]])
    with pytest.raises(opgraft.Error, match="needs d % 4 == 0, but d is 3"):
        program.output_shapes([[2, 3, 3], [2, 3, 6]])


def test_a_size_that_one_input_fixes_binds_the_others():
    program = program_of({"x": "T[d]", "w": "T[d]"}, "T[d]", [(F32, [None]), (F32, [8])])
    assert program.input_shapes([]) == [[8], [8]]
    with pytest.raises(opgraft.Error, match="where d is 8"):
        program.output_shapes([[7], [8]])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"inputs": {"x": "T"}}, "pattern of 'x'"),
        ({"inputs": ["x"]}, "must be a dict"),
        ({"outputs": {"y": "flaot32[n]"}}, "'flaot32' of 'y' is no element type"),
        ({"outputs": {"x": "T[n]"}}, "'x' must be an identifier that nothing else has"),
        ({"types": {"U": "float32"}}, "names 'U'"),
        ({"types": {"T": "f32"}}, "has 'f32'"),
        ({"attributes": {"factor": None}}, "Give a default"),
        ({"source": None}, "has no CUDA C"),
        ({"launches": launch(block=None)}, "block=256"),
        ({"launches": [opgraft.Fill("x")]}, "neither an output nor scratch"),
        ({"conditions": "n %"}, "not an expression"),
    ],
)
def test_a_wrong_declaration_is_refused_at_once(changes, message):
    with pytest.raises(opgraft.Error, match=f"'my::Scale' is wrong.*{message}"):
        scale(**changes)


@pytest.mark.parametrize(
    ("changes", "inputs", "attributes", "message"),
    [
        ({"inputs": {"x": "T[n]"}}, [(F32, [2, 3])], {}, r"shape \[2, 3\], but is declared 'T\[n\]'"),
        ({"inputs": {"x": "T[*n, 4]"}}, [(F32, [None, 3])], {}, r"shape \[\?, 3\]"),
        ({"inputs": {"x": "T[*n]", "w": "T[*n]"}}, [(F32, [3]), (F16, [3])], {}, "T is already float32"),
        ({"inputs": {"x": "T[*n]", "w": "T[*n]"}}, [(F32, [3]), (F32, [1, 3])], {}, r"where n is \[3\]"),
        ({"inputs": {"x": "T[*n]", "w": "T[*n]"}}, [(F32, [3])], {}, "lacks the input 'w'"),
        ({"types": {"T": "float32"}}, [(F16, [3])], {}, "may be only 'float32'"),
        ({}, [(F32, [3])] * 2, {}, "has 2 inputs"),
        ({}, [(F32, [3])], {"axis": 1}, "'axis', which the kernel would ignore"),
        ({"attributes": {"k": int}}, [(F32, [3])], {}, "lacks the attribute 'k'"),
        ({"attributes": {"k": 1}}, [(F32, [3])], {"k": 0.5}, "declared int"),
        ({"outputs": {"y": "T[m]"}}, [(F32, [3])], {}, "'m' is not declared"),
        ({"outputs": {"y": "T[n / 2]"}}, [(F32, [None])], {}, "Divide with // or cdiv"),
        ({"outputs": {"y": "T[__import__('os')]"}}, [(F32, [3])], {}, "not supported"),
    ],
)
def test_a_node_that_does_not_suit_is_refused(changes, inputs, attributes, message):
    with pytest.raises(opgraft.Error, match=message):
        Bound(scale(**changes), inputs, attributes)


def test_a_file_may_come_from_windows_and_leave_its_declaration_unnamed(tmp_path):
    path = tmp_path / "my kernels.py"
    path.write_bytes(b"\xef\xbb\xbf" + FILE.replace("\n", "\r\n").encode())
    (kernel,) = load_kernels(path)
    assert (kernel.op, kernel.source) == ("my::Scale", SOURCE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1", "declares no kernel"),
        ("\n1 / 0", "line 2: ZeroDivisionError"),
        ("def (", "SyntaxError"),
        (None, "Cannot read"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    path = tmp_path / "kernels.py"
    if text:
        path.write_text(text)
    with pytest.raises(opgraft.Error, match=message) as caught:
        load_kernels([str(path)])
    assert "kernels.py" in str(caught.value)
