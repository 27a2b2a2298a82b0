"""Suppression and pillars: our kernels, the reference and the fallback agree, and stated cases come out as stated."""

import numpy as np
import pytest
from selecting_models import (
    EFFICIENT,
    all_agree,
    assert_equal,
    batched,
    call,
    crowd,
    efficient,
    foreign,
    outputs,
    pillars,
    reference,
    rotated,
    tied_scores,
)

import opgraft
from tests.support.generated import graft_all, ints, run, verified
from tests.support.small_models import graft_nodes, normal, parse

STANDARD = """(float[b, n, 4] boxes, float[b, c, n] scores, int64[1] most, float[1] overlap, float[1] bar)
    => (int64[m, 3] y) { [nms] y = NonMaxSuppression(boxes, scores, most, overlap, bar) }"""
# Their IoU is exactly 0.5.
HALVES = np.array([[[0, 0, 1, 2], [0, 0, 1, 1]]], "f")


def limits(most=2**63 - 1, overlap=0.5, bar=0.25):
    return ints(most), np.array([overlap], "f"), np.array([bar], "f")


def test_the_standard_node(device):
    flipped = crowd(1, 40)[..., [2, 1, 0, 3]]
    results = all_agree(
        parse(STANDARD),
        device,
        [crowd(2, 300), tied_scores(2, 3, 300), *limits()],
        [crowd(2, 50), tied_scores(2, 3, 50), *limits(most=3)],
        [flipped, tied_scores(1, 1, 40), *limits(overlap=0)],
        # More than a block of 128 threads holds at once, of which more stay than it has threads.
        [crowd(1, 1300, objects=60), np.pad(tied_scores(1, 1, 1300) + 1, [(0, 0), (0, 4), (0, 0)]), *limits()],
        [HALVES, np.array([[[1, 1], [0.25, np.nan]]], "f"), *limits()],
        [crowd(1, 9), tied_scores(1, 2, 9), *limits(most=0)],
        [crowd(2, 0), tied_scores(2, 3, 0), *limits()],
    )
    assert len(results[3][0]) > 128
    assert results[4][0].tolist() == [[0, 0, 0], [0, 0, 1]]
    assert [len(y) for (y,) in results[5:]] == [0, 0]


def test_a_list_of_which_many_stay_is_swept_by_its_pairs(device):
    boxes, scores = crowd(1, 700, objects=200), tied_scores(1, 2, 700)
    (many,), (few,) = all_agree(
        parse(STANDARD), device, [boxes, scores, *limits(bar=0)], [boxes, scores, *limits(most=40)]
    )
    assert (len(many) > 600, len(few)) == (True, 80)


def test_bad_inputs_of_the_standard_node(device):
    grafted = graft_all(STANDARD, device)
    with pytest.raises(opgraft.Error, match="'nms' met an iou_threshold that is not from 0 to 1"):
        run(grafted, device, crowd(1, 4), tied_scores(1, 1, 4), *limits(overlap=1.5))
    with pytest.raises(opgraft.Error, match="'nms' has 4 boxes in an image, but needs as many as it has scores for"):
        run(grafted, device, crowd(1, 4), tied_scores(1, 1, 5), *limits())


def test_efficient_nms(device):
    scores = tied_scores(2, 100, 3)
    scores[0, :5] = np.nan
    cases = [[crowd(2, 100), scores], [HALVES, np.array([[[0.3, 0], [0.3, 1]]], "f")], [crowd(1, 0), scores[:1, :0]]]
    full, (count, found, best, kinds), empty = all_agree(efficient(), device, *cases)
    assert full[0].tolist() == [[20], [20]]
    # A score at its threshold passes, and an overlap at its threshold suppresses.
    assert (count.item(), kinds[0, :3].tolist(), found[0, :3, 3].tolist()) == (2, [1, 0, 0], [1, 2, 0])
    assert not best[0, 2:].any()
    assert not any(each.any() for each in empty)


def test_efficient_nms_with_each_option(device):
    scores, logits, centres = tied_scores(2, 60, 3), normal(2, 60, 3), crowd(2, 60, form="centres")
    for model, *inputs in [
        (efficient(class_agnostic=1, background_class=1, domain="", opset=11), crowd(2, 60), scores),
        (efficient(boxes="b, n, c, 4", box_coding=1, score_activation=1), crowd(2, 60, 3, form="centres"), logits),
        (efficient(anchors="1, n, 4", box_coding=1), normal(2, 60, 4) / 9, scores, centres[:1]),
        (efficient(anchors="b, n, 4"), normal(2, 60, 4) / 99, scores, crowd(2, 60)),
    ]:
        all_agree(model, device, inputs)


def test_efficient_nms_looks_at_the_best_4096(device):
    boxes, scores = np.tile(HALVES[:, :1], (1, 4097, 1)), np.ones((1, 4097, 1), "f")
    boxes[0, -2:] += [[5], [9]]
    ((count, found, *_),) = all_agree(efficient(), device, [boxes, scores])
    assert (count.item(), found[0, 1, 0]) == (2, 5)


def test_mmdeploy_batched_nms(device):
    scores = tied_scores(2, 80, 3)
    few = all_agree(batched(return_index=1), device, [crowd(2, 80, 1), scores], [crowd(1, 2, 1), scores[:1, :2]])[1]
    assert [each[0, -1].tolist() for each in few] == [[0] * 5, -1, -1]
    options = {"return_index": 1, "clip_boxes": 1, "background_label_id": 0, "topk": 4}
    all_agree(batched(box_classes=3, opset=11, **options), device, [crowd(2, 80, 3), scores])


def test_rotated_nms(device):
    all_agree(batched(5), device, [crowd(2, 60, 1, form="rotated"), tied_scores(2, 60, 3)])
    all_agree(
        rotated(),
        device,
        [crowd(2, 60, form="rotated"), tied_scores(2, 2, 60)],
        [crowd(1, 0, form="rotated"), tied_scores(1, 2, 0)],
    )
    # Against a square: itself turned by 45 degrees, which leaves an IoU of 1 / sqrt(2); by 90; and one that touches it.
    boxes = np.array([[[7, 7, 2, 2, 0], [7, 7, 2, 2, np.pi / 4], [7, 7, 2, 2, np.pi / 2], [9, 7, 2, 2, 0]]], "f")
    for overlap, kept in [(0.707, [0, 3]), (0.708, [0, 1, 3])]:
        ((y,),) = all_agree(rotated(overlap), device, [boxes, np.ones((1, 1, 4), "f")])
        assert y[:, 2].tolist() == kept


def test_decoding_and_suppression_are_one_graft_that_never_waits(device):
    model = foreign(
        f"""(float16[1, 7, 90] head) => (int32[1, 1] count, float16[1, 20, 4] found, int32[1, 20] kinds) {{
        rows = Transpose<perm=[0, 2, 1]>(head)  odds = Sigmoid(rows)  boxes, scores = Split<axis=2>(odds, parts)
        count, found, best, kinds = {call("TRT.EfficientNMS_TRT", EFFICIENT | {"box_coding": 1})}(boxes, scores) }}""",
        parts=ints(4, 3),
    )
    grafted = opgraft.build(model, arch=[] if device == "emulator" else None)
    assert [list(node.output) for node in grafted.graph.node] == [["count", "found", "kinds"]]
    cases = verified(grafted, device)
    assert all(case.compared == 101 for case in cases)
    assert device == "emulator" or "graph" in cases[0].trials


def test_pillars(device):
    random = np.random.default_rng(0)
    points = random.uniform([-0.2, -0.6, -3.2, 0], [2.2, 1.1, 1.2, 1], (3, 500, 4)).astype("f")
    points[0, :2, 0] = np.nan, np.inf
    stated = np.array([[[2.5, 0, 0, 1], [0.25, -2, 0, 2], [4, 0, 0, 3], [2.75, 0.25, -2, 4]]], "f")
    cases = [points, np.array([900, 4, -1], "i4")], [stated, np.array([4], "i4")], [points[:, :0], np.zeros(3, "i4")]
    full, (features, at, found), _ = all_agree(pillars(opset=11), device, *cases)
    assert full[2][[0, 2]].tolist() == [6, 0]
    assert (found.item(), at[0, :3].tolist()) == (2, [[0, 0, 4, 2], [0, 0, 0, 0], [0, 0, 0, 0]])
    assert features[0, 0, 1].tolist() == [2.75, 0.25, -2, 4, 0.125, 0.125, -1, 0.25, 0, -1]
    assert not features[0, 0, 2:].any()


@pytest.mark.parametrize("model", [parse(STANDARD), pillars()], ids=["standard", "pillars"])
def test_verify_makes_up_telling_inputs(model, device):
    grafted = graft_all(model, device)
    cases = verified(grafted, device, shapes={"b": 2, "n": 70})
    assert cases[0].compared > 100


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (efficient(max_output_boxes=0), "max_output_boxes is 0, but must be from 1"),
        (efficient(iou_threshold=1.5), "iou_threshold is 1.5, but must be from 0 to 1"),
        (efficient(box_coding=2), "box_coding is 2"),
        (efficient(clip_boxes=1), "does not know its attribute 'clip_boxes'"),
        (efficient("double"), "must have one type"),
        (batched(num_classes=4), "another num_classes"),
        (pillars(voxel_size=[1.0, 0.0, 4.0]), "must hold a cell of its voxel_size"),
        (pillars(voxel_feature_num=11), "have 4 channels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_node_is_refused_by_name(model, message):
    with pytest.raises(opgraft.Error, match=f"node '(nms|voxels)'.*{message}"):
        opgraft.build(model, op_types="*", arch=[])


@pytest.mark.filterwarnings("ignore:.*(Nothing was grafted|TensorRT has every operator)")
def test_tensorrt_keeps_what_it_ships_unless_asked():
    def is_grafted(model, **choice):
        return bool(graft_nodes(opgraft.build(model, arch=[], **choice)))

    for model in (parse(STANDARD), efficient(), pillars()):
        assert is_grafted(model)
        assert not is_grafted(model, host="tensorrt")
        assert is_grafted(model, host="tensorrt", op_types="*")
    assert is_grafted(batched(), host="tensorrt")


@pytest.mark.gpu
def test_a_detector_at_full_size():
    boxes, scores = crowd(8, 8400, objects=300), np.random.default_rng(0).random((8, 8400, 80), "f") ** 900
    for model, inputs in [
        (efficient(), [boxes, scores]),
        (parse(STANDARD), [boxes, scores.swapaxes(1, 2).copy(), *limits()]),
    ]:
        grafted = graft_all(model, "cuda")
        assert_equal(outputs(grafted, "cuda", *inputs), reference(grafted, *inputs))
