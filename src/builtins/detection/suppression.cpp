// The five forms of non-maximum suppression, as one set of rules for kernels/detection/suppress.cuh.
#include <fmt/core.h>

#include <cmath>
#include <limits>

#include "builtins/detection/operators.hpp"
#include "builtins/expressions.hpp"

namespace opgraft::builtins::detection {
namespace {

using compiler::Index;
using compiler::Op;
using compiler::Tensor;
using sorting::Buffer;
using sorting::Field;
using sorting::kMostPositions;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
enum StandardInput : std::uint8_t { Limit = 2, Overlap, Bar };
constexpr int kAnchors = 2;
// As in suppress.cuh.
constexpr std::int64_t kLongestHead = 8192;
constexpr int kRivalsTile = 128;

struct Rules {
  enum class Form : std::uint8_t {
    Standard,   ///< scores [images, classes, boxes], and a row of indices for each box that stays
    Efficient,  ///< scores [images, boxes, classes], a list for each image, and padded outputs
    Batched,    ///< the same with a list for each class
  };
  Form form;
  int box_size = 4;
  bool is_centred = false, reorders = true, ignores_classes = false, applies_sigmoid = false, clips = false;
  float least_score = -kInfinity;
  float overlap = 0;  ///< more than this suppresses
  std::int64_t background = -1;
  std::int64_t most_candidates = kMostPositions;
  std::int64_t limit = kMostPositions;  ///< of the boxes that stay: in a list, and for padded outputs in an image
  std::int64_t classes = 0;             ///< where the node states them
  int outputs = 1;
};

float number(Op& op, const std::string& name) {
  const double given = op.real(name, kInfinity);
  if (!(given < kInfinity)) Op::fail(fmt::format("it needs a number as its attribute '{}'", name));
  return static_cast<float>(given);
}

float checked_overlap(double threshold) {
  if (!(threshold >= 0 && threshold <= 1))
    Op::fail(fmt::format("its iou_threshold is {:g}, but must be from 0 to 1", threshold));
  return static_cast<float>(threshold);
}

bool zero_or_one(Op& op, const std::string& name) {
  const std::int64_t value = op.integer(name, 0);
  if (value != 0 && value != 1) Op::fail(fmt::format("its {} is {}, but must be 0 or 1", name, value));
  return value == 1;
}

Rules efficient_rules(Op& op) {
  constexpr int kCandidates = 4096;
  check_plugin_version(op);
  Rules rules{.form = Rules::Form::Efficient,
              .is_centred = zero_or_one(op, "box_coding"),
              .ignores_classes = op.flag("class_agnostic"),
              .applies_sigmoid = op.flag("score_activation"),
              .least_score = number(op, "score_threshold"),
              .overlap = checked_overlap(number(op, "iou_threshold")),
              .background = op.integer("background_class", -1),
              .most_candidates = kCandidates,
              .limit = count_attribute(op, "max_output_boxes"),
              .outputs = 4};
  if (rules.overlap == 0) Op::fail("its iou_threshold is 0, at which boxes that do not touch suppress each other");
  rules.overlap = std::nextafter(rules.overlap, 0.0F);
  if (const double least = rules.least_score; rules.applies_sigmoid)
    rules.least_score = least <= 0   ? -kInfinity
                        : least >= 1 ? kInfinity
                                     : static_cast<float>(std::log(least / (1 - least)));
  return rules;
}

Rules read_rules(Op& op) {
  const std::string& op_type = op.node().op_type;
  if (op_type == "NonMaxSuppression")
    return {.form = Rules::Form::Standard, .is_centred = zero_or_one(op, "center_point_box")};
  if (op_type == "EfficientNMS_TRT") return efficient_rules(op);
  Rules rules{.form = op_type == "NMSRotated" ? Rules::Form::Standard : Rules::Form::Batched,
              .box_size = op_type == "TRTBatchedNMS" ? 4 : 5,
              .reorders = false,
              .least_score = std::nextafter(number(op, "score_threshold"), kInfinity),
              .overlap = checked_overlap(number(op, "iou_threshold"))};
  if (rules.form == Rules::Form::Standard) return rules;
  check_plugin_version(op);
  op.flag("is_normalized");  // mmdeploy adds nothing to a size either way
  rules.clips = op.flag("clip_boxes", true);
  rules.background = op.integer("background_label_id", 0);
  if (const std::int64_t most = op.integer("topk", 0); most > 0) rules.most_candidates = std::min(most, kMostPositions);
  rules.limit = count_attribute(op, "keep_topk");
  rules.classes = count_attribute(op, "num_classes");
  rules.outputs = rules.box_size == 4 && op.flag("return_index") ? 3 : 2;
  return rules;
}

/// The sizes of a call, as the shape pass's indices or as a Program's expressions.
template <class Size>
struct Sizes {
  Sizes(const Rules& rules, const std::vector<Size>& scores)
      : images(scores[0]),
        boxes(scores[rules.form == Rules::Form::Standard ? 2 : 1]),
        classes(scores[rules.form == Rules::Form::Standard ? 1 : 2]) {}

  Size images, boxes, classes;
};

void check_inputs(Op& op, const Rules& rules) {
  const bool is_onnx = op.node().op_type == "NonMaxSuppression";
  const int most = is_onnx ? Bar + 1 : rules.form == Rules::Form::Efficient ? kAnchors + 1 : 2;
  if (op.input_count() > most || op.output_count() > rules.outputs)
    Op::fail(fmt::format("it may have at most {} inputs and {} outputs", most, rules.outputs));
  const Tensor boxes = op.float_input(0), scores = op.float_input(1);
  if (scores->dtype == DType::Float64 || boxes->dtype != scores->dtype)
    Op::fail("its boxes and scores must have one type: float32, float16 or bfloat16");
  const bool may_have_classes = rules.form != Rules::Form::Standard;
  if (scores.rank() != 3 || (boxes.rank() != 3 && !(may_have_classes && boxes.rank() == 4)))
    Op::fail(fmt::format("its scores must have rank 3, and its boxes rank 3{}", may_have_classes ? " or 4" : ""));
  if (!is_onnx) {
    if (op.has(kAnchors) && (op.input(kAnchors).rank() != 3 || op.input(kAnchors)->dtype != boxes->dtype))
      Op::fail("its anchors must have rank 3, and the type of its boxes");
    return;
  }
  for (const int at : {Limit, Overlap, Bar}) {
    const DType wanted = at == Limit ? DType::Int64 : DType::Float32;
    if (op.has(at) && op.input(at)->dtype != wanted)
      Op::fail(fmt::format("its input '{}' must be {}", op.node().inputs[at], name_of(wanted)));
  }
  if (const auto overlap = op.has(Overlap) ? sorting::known_number(op.input(Overlap)) : std::nullopt)
    checked_overlap(*overlap);
}

/// Writes the Program of one node.
class Writer {
 public:
  Writer(sorting::Draft& draft, const Rules& rules)
      : draft_(draft),
        rules_(rules),
        boxes_(draft.builder.input(draft.node.inputs[0])),
        scores_(draft.builder.input(draft.node.inputs[1])),
        sizes_(rules, scores_.shape),
        lists_in_image_(rules.form == Rules::Form::Efficient ? 1 : sizes_.classes),
        lists_(sizes_.images * lists_in_image_) {}

  void write() {
    const Field boxes = describe_boxes();
    const bool is_onnx = draft_.node.op_type == "NonMaxSuppression";
    const auto limit = scalar(Limit), overlap = scalar(Overlap), bar = scalar(Bar);
    if (is_onnx)
      rules_.limit =
          limit
              ? static_cast<std::int64_t>(std::clamp<double>(known(Limit).value_or(kMostPositions), 0, kMostPositions))
              : 0;
    const bool may_fault = overlap && !known(Overlap);
    if (may_fault) draft_.builder.fault(describe(draft_.node) + " met an iou_threshold that is not from 0 to 1");

    const Expr length = rules_.form == Rules::Form::Efficient ? sizes_.boxes * sizes_.classes : sizes_.boxes;
    const Lists candidates = lists("candidates", length);
    const Lists kept = lists("kept", min(length, std::min(rules_.limit, rules_.most_candidates)));
    list_candidates(candidates, bar);
    // Few lists get large blocks. Many are mostly short, and all their blocks should run at once.
    constexpr int kThreadsForMany = 128;
    const Expr threads = sorting::threads_for(
        min(length, select(less(multiprocessors(), lists_), kThreadsForMany, sorting::kMostThreads)));
    const int shape_bytes = rules_.box_size == 4 ? 16 : 24;
    const Lists heads = sort_heads(candidates, kept);
    const Buffer rivals = draft_.steps.scratch("rivals", 4 * lists_ * ceil_div(heads.room, 32) * heads.room);
    const std::vector<Field> fields{boxes,
                                    field("candidates", candidates),
                                    field("kept", kept),
                                    Field::group("heads", {field("sorted", heads), {"rivals", rivals}}),
                                    {"most", rules_.most_candidates},
                                    {"ignores_classes", rules_.ignores_classes ? 1 : 0},
                                    Field::real("threshold", rules_.overlap),
                                    {"given_threshold", overlap},
                                    {"given_limit", limit},
                                    Field::status_word(may_fault)};
    const std::string types =
        fmt::format("{}, og::detection::{}", type_name(boxes_.dtype), rules_.box_size == 4 ? "Upright" : "Rotated");
    const Expr tiles = ceil_div(heads.room, kRivalsTile);
    draft_.steps.launch({.entry = "find_rivals",
                         .header = "detection/suppress.cuh",
                         .template_arguments = types,
                         .blocks = lists_ * tiles * tiles,
                         .threads = kRivalsTile,
                         .when = less(0, heads.room)},
                        fields);
    draft_.steps.launch({.entry = "suppress",
                         .header = "detection/suppress.cuh",
                         .template_arguments = types,
                         .blocks = lists_,
                         .threads = threads,
                         .shared_bytes = threads * ((8 * sorting::kEach) + shape_bytes + 4)},
                        fields);
    rules_.form == Rules::Form::Standard ? write_rows(kept) : write_padded(boxes, kept);
  }

 private:
  struct Lists {
    Buffer items, counts;
    Expr room;
  };

  Lists lists(const std::string& name, const Expr& room) {
    return {draft_.steps.scratch(name, 8 * lists_ * room), draft_.steps.scratch(name + ", counts", 4 * (lists_ + 1)),
            room};
  }

  [[nodiscard]] Field field(const std::string& name, const Lists& lists) const {
    return Field::group(
        name, {{"items", lists.items}, {"counts", lists.counts}, {"room", lists.room}, {"in_image", lists_in_image_}});
  }

  [[nodiscard]] bool has(int input) const {
    return input < std::ssize(draft_.node.inputs) && !draft_.node.inputs[input].empty();
  }

  /// Only an initializer counts. What shape arithmetic gives may hold just for the sizes that the model expects.
  [[nodiscard]] std::optional<double> known(int input) const {
    const std::string& name = draft_.node.inputs[input];
    if (!draft_.model.graph.constants.contains(name)) return std::nullopt;
    return sorting::known_number(draft_.model.shapes.tensors.at(name).tensor);
  }

  /// One of the standard node's.
  std::optional<Buffer> scalar(int input) {
    if (rules_.form != Rules::Form::Standard || !has(input)) return std::nullopt;
    const Operand operand = draft_.builder.input(draft_.node.inputs[input]);
    const Expr count = sorting::product_of(operand.shape);
    require(equal(count, 1), count, fmt::format("elements in '{}'", draft_.node.inputs[input]), "1");
    return operand.buffer;
  }

  void require(const Expr& holds, const Expr& size, const std::string& what, const std::string& wanted) {
    draft_.builder.require(holds,
                           {describe(draft_.node) + " has ", size, fmt::format(" {}, but needs {}", what, wanted)});
  }

  Field describe_boxes() {
    const std::vector<Expr>& shape = boxes_.shape;
    const Expr box_classes = shape.size() == 4 ? shape[2] : 1;
    const std::string as_many = "as many as it has scores for";
    require(equal(shape[0], sizes_.images), shape[0], "images of boxes", as_many);
    require(equal(shape[1], sizes_.boxes), shape[1], "boxes in an image", as_many);
    require(equal(shape.back(), rules_.box_size), shape.back(), "numbers for a box", std::to_string(rules_.box_size));
    require(max(equal(box_classes, 1), equal(box_classes, sizes_.classes)), box_classes, "classes of boxes",
            "1, or " + as_many);
    if (rules_.classes != 0) {
      require(equal(sizes_.classes, rules_.classes), sizes_.classes, "classes of scores",
              fmt::format("its num_classes, {}", rules_.classes));
    }
    sorting::require_positions(draft_.builder, draft_.node, sorting::product_of(scores_.shape), "scores");
    std::optional<Buffer> anchors;
    Expr anchor_images = 1;
    if (rules_.form == Rules::Form::Efficient && has(kAnchors)) {
      const Operand given = draft_.builder.input(draft_.node.inputs[kAnchors]);
      anchors = given.buffer;
      anchor_images = given.shape[0];
      require(max(equal(anchor_images, 1), equal(anchor_images, sizes_.images)), anchor_images, "images of anchors",
              "1, or " + as_many);
      require(equal(given.shape[1], sizes_.boxes), given.shape[1], "anchors in an image", as_many);
      require(equal(given.shape[2], 4), given.shape[2], "numbers for an anchor", "4");
    }
    // The standard node puts corners in order, but not those of a box with a negative size.
    const bool reorders = rules_.reorders && !(rules_.form == Rules::Form::Standard && rules_.is_centred);
    return Field::group("boxes", {{"data", boxes_.buffer},
                                  {"boxes", sizes_.boxes},
                                  {"classes", sizes_.classes},
                                  {"box_classes", box_classes},
                                  {"anchors", anchors},
                                  {"anchor_images", anchor_images},
                                  {"is_centred", rules_.is_centred ? 1 : 0},
                                  {"reorders", reorders ? 1 : 0}});
  }

  void list_candidates(const Lists& candidates, const std::optional<Buffer>& bar) {
    constexpr int kTile = 8 * sorting::kUsualThreads;
    const bool has_classes_last = rules_.form != Rules::Form::Standard;
    draft_.steps.clear(candidates.counts, lists_);
    draft_.steps.launch({.entry = "list_candidates",
                         .header = "detection/suppress.cuh",
                         .template_arguments = type_name(scores_.dtype),
                         .blocks = has_classes_last ? sizes_.images * ceil_div(sizes_.boxes * sizes_.classes, kTile)
                                                    : lists_ * ceil_div(sizes_.boxes, kTile)},
                        {{"scores", scores_.buffer},
                         {"boxes", sizes_.boxes},
                         {"classes", sizes_.classes},
                         {"has_classes_last", has_classes_last ? 1 : 0},
                         Field::real("least", rules_.least_score),
                         {"bar", bar},
                         {"background", std::clamp<std::int64_t>(rules_.background, -1, kMostPositions)},
                         field("lists", candidates)});
  }

  /// They have no room where a block alone is about as fast, or where the bits of their pairs would pass 32 MB.
  Lists sort_heads(const Lists& candidates, const Lists& kept) {
    constexpr int kFewestKept = 512, kMostLists = 32;
    const Expr room = min(candidates.room, std::min(rules_.most_candidates, kLongestHead));
    const Expr pays = less(kFewestKept, kept.room) * at_most(lists_, kMostLists) *
                      at_most(lists_ * room * room, 4 * kLongestHead * kLongestHead);
    Lists heads = lists("heads", rules_.limit > kFewestKept ? pays * room : 0);
    draft_.steps.launch({.entry = "sort_heads",
                         .header = "detection/suppress.cuh",
                         .blocks = lists_,
                         .threads = sorting::kMostThreads,
                         .shared_bytes = 8 * sorting::kTile,
                         .when = less(0, heads.room)},
                        {field("candidates", candidates), field("sorted", heads)});
    return heads;
  }

  void write_rows(const Lists& kept) {
    const auto rows = draft_.results.counted(0, DType::Int64, {lists_ * kept.room, 3}, 0);
    draft_.steps.add_up(kept.counts, lists_, draft_.results.count(draft_.steps));
    draft_.steps.launch({.entry = "write_selected",
                         .header = "detection/suppress.cuh",
                         .blocks = lists_,
                         .threads = sorting::threads_for(ceil_div(kept.room, 16))},
                        {field("kept", kept), {"boxes", sizes_.boxes}, {"rows", rows}});
  }

  void write_padded(const Field& boxes, const Lists& kept) {
    const bool is_efficient = rules_.form == Rules::Form::Efficient;
    const std::vector<Expr> rows{sizes_.images, rules_.limit};
    sorting::Results& results = draft_.results;
    const auto counts = is_efficient ? results.fixed(0, DType::Int32, {sizes_.images, 1}) : std::nullopt;
    const auto detections = results.fixed(is_efficient ? 1 : 0, boxes_.dtype,
                                          {sizes_.images, rules_.limit, rules_.box_size + (is_efficient ? 0 : 1)});
    const auto scores = is_efficient ? results.fixed(2, scores_.dtype, rows) : std::nullopt;
    const auto classes = results.fixed(is_efficient ? 3 : 1, DType::Int32, rows);
    const auto indices = is_efficient ? std::nullopt : results.fixed(2, DType::Int32, rows);
    const Expr threads = sorting::threads_for(max(rules_.limit, ceil_div(lists_in_image_ * kept.room, 16)));
    draft_.steps.launch({.entry = "write_detections",
                         .header = "detection/suppress.cuh",
                         .template_arguments = fmt::format("{}, {}", type_name(boxes_.dtype), rules_.box_size),
                         .blocks = sizes_.images,
                         .threads = threads,
                         .shared_bytes = threads * 8 * sorting::kEach},
                        {boxes,
                         {"given_scores", scores_.buffer},
                         field("kept", kept),
                         {"rows", rules_.limit},
                         {"applies_sigmoid", rules_.applies_sigmoid ? 1 : 0},
                         {"clips", rules_.clips ? 1 : 0},
                         {"appends_score", is_efficient ? 0 : 1},
                         {"padding_class", is_efficient ? 0 : -1},
                         {"detections", detections},
                         {"scores", scores},
                         {"classes", classes},
                         {"indices", indices},
                         {"counts", counts}});
  }

  sorting::Draft& draft_;
  Rules rules_;
  Operand boxes_, scores_;
  Sizes<Expr> sizes_;
  Expr lists_in_image_, lists_;
};

}  // namespace

compiler::Outputs suppression_rule(Op& op) {
  const Rules rules = read_rules(op);
  check_inputs(op, rules);
  const Tensor boxes = op.input(0);
  const Sizes<Index> sizes(rules, op.input(1)->shape);
  const compiler::Message clash("has boxes of shape ", boxes->shape, " and scores of shape ", op.input(1)->shape);
  const Index images = op.same(boxes.size(0), sizes.images, clash);
  op.same(boxes.size(1), sizes.boxes, clash);
  op.same(boxes->shape.back(), rules.box_size, clash);
  if (rules.classes != 0)
    op.same(sizes.classes, rules.classes,
            compiler::Message("has scores for ", sizes.classes, " classes, but another num_classes"));
  if (rules.form == Rules::Form::Standard) return {op.opaque(DType::Int64, {op.counted_size(), 3})};
  const auto numbers = [&] { return op.opaque(DType::Int32, {images, rules.limit}); };
  if (rules.form == Rules::Form::Batched)
    return {op.opaque(boxes->dtype, {images, rules.limit, rules.box_size + 1}), numbers(), numbers()};
  if (op.has(kAnchors))
    op.same(op.input(kAnchors).size(1), sizes.boxes, compiler::Message("needs an anchor for each box"));
  return {op.opaque(DType::Int32, {images, 1}), op.opaque(boxes->dtype, {images, rules.limit, 4}),
          op.opaque(boxes->dtype, {images, rules.limit}), numbers()};
}

void write_suppression(sorting::Draft& draft) {
  Op op(draft.node, {}, *draft.model.shapes.formulas);
  Writer(draft, read_rules(op)).write();
}

}  // namespace opgraft::builtins::detection
