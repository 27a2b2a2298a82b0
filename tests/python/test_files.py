"""Model files as people really have them."""

import errno
import os
import shutil

import onnx
import pytest

import opgraft
from tests.support.small_models import assert_same, graft, layers, normal, stock_run

FEEDS = {"x": normal(3, 2048)}
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"


@pytest.fixture
def external(tmp_path):
    """A model whose tensors, even the one to compile in, are in a file beside it."""
    path = tmp_path / "first folder" / "model.onnx"
    path.parent.mkdir()
    model = layers()
    for tensor in model.graph.initializer:
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name))
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"<html>Not found</html>", "not an ONNX model"),
        (b"\x08\x08", "not an ONNX model"),
        (layers().SerializeToString()[:1000], "cut short"),
        (LFS_POINTER, "Git LFS pointer.*git lfs pull"),
    ],
    ids=["empty", "text", "no graph", "truncated", "pointer"],
)
def test_a_file_that_is_no_model(tmp_path, content, message):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(opgraft.Error, match=f"model.onnx .*{message}"):
        opgraft.build(tmp_path / "model.onnx")


def test_a_model_that_is_no_file(tmp_path):
    for source, message in ((tmp_path / "no.onnx", "No such file"), (tmp_path, "is a folder"), (b"", "not bytes")):
        with pytest.raises(opgraft.Error, match=message):
            opgraft.build(source)


def test_the_output_is_checked_before_anything_else(tmp_path):
    for output, message in ((tmp_path, "is a folder"), (tmp_path / "no" / "out.onnx", "does not exist")):
        with pytest.raises(opgraft.Error, match=message):
            graft(layers(), output, nodes="no such node")


def test_the_output_may_be_the_input(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(layers(), path)
    assert graft(path, path) == onnx.load(path) != layers()
    assert names_in(tmp_path) == ["model.onnx"]


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (tmp_path / "out.onnx").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(opgraft.Error, match="No space left"):
        graft(layers(), tmp_path / "out.onnx")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_external_data_in_the_same_folder_is_shared(external):
    output = external.with_name("fast.onnx")
    graft(external, output)
    assert names_in(external.parent) == ["fast.onnx", "model.onnx", "weights.bin"]
    assert str(external.parent).encode() not in output.read_bytes()
    assert_same(stock_run(output, FEEDS), stock_run(layers(), FEEDS))


def test_external_data_follows_the_output_to_another_folder(external, tmp_path):
    output = tmp_path / "fast.onnx"
    returned = graft(external, output)
    shutil.rmtree(external.parent)
    assert names_in(tmp_path) == ["fast.onnx", "fast.onnx.data"]
    assert output.stat().st_size < 2048 * 4 * 4
    onnx.checker.check_model(output)
    expected = stock_run(layers(), FEEDS)
    assert_same(stock_run(output, FEEDS), expected)
    assert_same(opgraft.run(returned, FEEDS, "emulator"), expected)


def test_the_returned_model_finds_its_external_data(external):
    grafted = graft(graft(external, op_types="Softmax"), op_types=["Add", "Mul"])
    assert all(tensor.data_location == onnx.TensorProto.EXTERNAL for tensor in grafted.graph.initializer)
    expected = stock_run(layers(), FEEDS)
    assert_same(opgraft.run(grafted, FEEDS, "emulator"), expected)
    assert_same({"y": opgraft.session(grafted, ["CPUExecutionProvider"]).run(None, FEEDS)[0]}, expected)


@pytest.mark.parametrize(("content", "message"), [(None, "missing"), (b"1234", "cut short"), (LFS_POINTER, "Git LFS")])
def test_external_data_that_is_not_there(external, content, message):
    weights = external.with_name("weights.bin")
    weights.unlink()
    if content:
        weights.write_bytes(content)
    with pytest.raises(opgraft.Error, match=f"external data of tensor.*{message}"):
        graft(external)


def test_external_data_is_never_overwritten_or_read_from_outside(external):
    with pytest.raises(opgraft.Error, match="holds the model's external data"):
        graft(external, external.with_name("weights.bin"))
    model = onnx.load(external, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../first folder/weights.bin"
    external.write_bytes(model.SerializeToString())
    with pytest.raises(opgraft.Error, match="outside the model's folder"):
        graft(external)
