"""`session`, `run`, `verify` and the commands, on a GPU."""

import json

import ml_dtypes
import numpy as np
import onnxruntime
import pytest

import opgraft
from opgraft import _core
from opgraft._hosts.library import launch_count
from opgraft.cli import main
from tests.support.small_models import LOOKUP, assert_same, graft, layers, normal, parse, stock_run, with_program_of

pytestmark = pytest.mark.gpu

CUDA = [("CUDAExecutionProvider", {"use_tf32": "0"})]
FEEDS = {"x": normal(5, 2048)}
CHOICE = {"op_types": ["Add", "Mul", "Softmax"]}


@pytest.fixture(scope="module")
def grafted(tmp_path_factory):
    path = tmp_path_factory.mktemp("tools") / "grafted.onnx"
    opgraft.build(layers(), path, **CHOICE)
    return path


def unary(op_type, dtype="float"):
    return opgraft.build(parse(f"({dtype}[n] x) => ({dtype}[n] y) {{ y = {op_type}(x) }}"), op_types=op_type)


def launches_of_a_right_run(session):
    before = launch_count()
    assert_same({"y": session.run(None, FEEDS)[0]}, stock_run(layers(), FEEDS))
    return launch_count() - before


def command(capfd, *words):
    status = main([*map(str, words), "--json"])
    result = json.loads(capfd.readouterr().out)
    assert status == 0, result
    return result


def test_a_session_runs_kernels_on_cuda_and_functions_on_the_cpu(grafted):
    assert opgraft.session(grafted).get_providers()[0] == "CUDAExecutionProvider"
    assert launches_of_a_right_run(opgraft.session(grafted, CUDA)) == 2
    assert launches_of_a_right_run(opgraft.session(grafted, ["CPUExecutionProvider"])) == 0


def test_session_options_serve_twice(grafted):
    options = onnxruntime.SessionOptions()
    for _ in range(2):
        assert launches_of_a_right_run(opgraft.session(grafted, CUDA, sess_options=options)) == 2


def test_a_graft_that_this_gpu_cannot_serve_warns_and_falls_back():
    mixed = opgraft.build(graft(layers(), op_types="Softmax"), op_types=["Add", "Mul"])
    with pytest.warns(UserWarning, match="original nodes run in the place of graft 'head/graft_softmax'"):
        session = opgraft.session(mixed, CUDA)
    assert launches_of_a_right_run(session) == 1
    with pytest.raises(opgraft.Error, match="'head/graft_softmax' cannot run on this GPU"):
        opgraft.run(mixed, FEEDS, "cuda")


def test_a_gpu_that_does_not_exist(grafted):
    with pytest.raises(opgraft.Error, match="the last one here"):
        opgraft.session(grafted, [("CUDAExecutionProvider", {"device_id": len(_core.gpus())})])


def test_a_bad_index_fails_its_own_call_and_no_other():
    model = opgraft.build(parse(LOOKUP), op_types="Gather")
    session, neighbour = opgraft.session(model, CUDA), opgraft.session(model, CUDA)
    assert isinstance(session, onnxruntime.InferenceSession)
    good = {"table": normal(3, 4), "ids": np.int64([2, -3])}
    with pytest.raises(opgraft.Error, match="graft_lookup"):
        session.run(None, good | {"ids": np.int64([3])})
    for each in (neighbour, session):
        np.testing.assert_array_equal(each.run(None, good)[0], good["table"][good["ids"]])


def test_run(grafted):
    assert_same(opgraft.run(grafted, FEEDS, "cuda"), stock_run(layers(), FEEDS))


def test_verify_uses_the_gpu_unasked(grafted, capfd):
    report = command(capfd, "verify", grafted)
    assert (report["passed"], report["device"]) == (True, "cuda")
    assert not opgraft.verify(with_program_of(unary("Neg"), unary("Abs")), shapes={"n": 1001}).passed


def test_bench(grafted, capfd):
    timing = command(capfd, "bench", grafted, "--shapes", "n=256")
    assert (timing["shapes"], timing["launches"]) == ({"x": [256, 2048]}, 2)
    assert timing["speedup"] == timing["original_us"] / timing["grafted_us"]
    assert 1 < timing["grafted_us"] < 10_000


def test_bench_times_each_graft_and_draws_them(grafted, tmp_path, capfd):
    pytest.importorskip("matplotlib")
    timing = command(capfd, "bench", grafted, "--shapes", "n=4096", "--chart", tmp_path / "times.png")
    assert sorted(graft["shapes"][0] for graft in timing["grafts"]) == [[4096, 4], [4096, 2048]]
    assert all(graft["grafted_us"] > 1 < graft["original_us"] for graft in timing["grafts"])
    assert (tmp_path / "times.png").read_bytes().startswith(b"\x89PNG")


def test_bench_replays_random_tensors_and_the_sizes_that_they_decide(tmp_path, capfd):
    text = """(float[n] x) => (float[1, ?] y) {
        noise = RandomNormalLike(x)  kept = Less(noise, x)  at = NonZero(kept)  f = Cast<to=1>(at)  y = Sqrt(f) }"""
    opgraft.build(parse(text), tmp_path / "random.onnx", op_types=["Less", "Cast", "Sqrt"])
    assert command(capfd, "bench", tmp_path / "random.onnx", "--shapes", "n=1000")["difference"] < 1e-6


def test_tuning_keeps_a_graft_that_wins(tmp_path, capfd):
    # ONNX Runtime's CumSum takes quadratic time, so the win is clear even on a busy GPU.
    text = "(float[n, 8192] x) => (float[n, 8192] y) { [sums] y = CumSum(x, axis) }"
    (tmp_path / "model.onnx").write_bytes(parse(text, axis=np.array(1)).SerializeToString())
    built = command(capfd, "build", tmp_path / "model.onnx", "-o", tmp_path / "o.onnx", "--tune", "--shapes", "n=512")
    assert [graft["replaces"] for graft in built["grafts"]] == [["sums"]]


def test_bench_takes_bfloat16(tmp_path, capfd):
    (tmp_path / "model.onnx").write_bytes(unary("Neg", "bfloat16").SerializeToString())
    np.save(tmp_path / "x.npy", normal(1001).astype(ml_dtypes.bfloat16))
    assert command(capfd, "bench", tmp_path / "model.onnx", "--inputs", tmp_path / "x.npy")["launches"] == 1


def test_bench_does_not_time_a_wrong_graft(tmp_path, capfd):
    (tmp_path / "wrong.onnx").write_bytes(with_program_of(unary("Neg"), unary("Abs")).SerializeToString())
    assert main(["bench", str(tmp_path / "wrong.onnx")]) == 2
    assert "nothing was timed" in capfd.readouterr().err


def test_doctor(capfd):
    found = {finding["name"]: finding for finding in command(capfd, "doctor")["findings"]}
    assert found["CUDA provider"]["ok"], found
    assert _core.gpus()[0].name in found["GPU"]["detail"]


def test_demo(capfd):
    result = command(capfd, "demo")
    assert result["verify"]["device"] == "cuda"
    assert result["bench"]["launches"] >= 4
    assert result["bench"]["original_us"] is not None
