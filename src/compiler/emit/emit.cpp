#include "compiler/emit/emit.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "compiler/emit/expressions.hpp"
#include "compiler/emit/module_source.hpp"
#include "compiler/schedule/access.hpp"
#include "compiler/schedule/phases.hpp"

namespace opgraft::compiler {
namespace {

using Tile = Schedule::Tile;

void append(Lines& lines, const Lines& more) { lines.insert(lines.end(), more.begin(), more.end()); }

bool is_spread(Value reduction) { return reduction->function == kSpread; }

/// How many times its threads exchange a value.
int slots_of(Value reduction) { return is_spread(reduction) ? 3 : 1; }

std::string identity_text(Value reduction) { return literal_text(identity_of(reduction->function, reduction->dtype)); }

class KernelWriter {
 public:
  KernelWriter(const Schedule& schedule, const Phases& phases, Parameters& parameters)
      : schedule_(schedule),
        phases_(phases),
        parameters_(parameters),
        expressions_(schedule, parameters),
        is_streamed_(schedule.tile != Tile::Points && !schedule.resident),
        has_stages_(schedule.parts != 1 && phases.phases.size() > 1),
        column_level_(schedule.lanes > 1 ? Level::Lane : Level::Chunk) {}

  Lines body() {
    write_tile();
    if (schedule_.tile == Tile::Patches && !schedule_.kernel.reduces) write_row_loads();
    for (const ValueNode* value : phases_.kept) expressions_.carry(value);
    for (std::size_t at = 0; at + 1 < phases_.phases.size(); ++at) write_reductions(phases_.phases[at], at);
    write_last_phase(phases_.phases.back());
    for (const Store& store : schedule_.kernel.stores) {
      if (store.once_per_row) write_row_store(store);
    }
    return expressions_.take(Level::Row);
  }

 private:
  void add(const Lines& lines) {
    for (const std::string& line : lines) expressions_.add(Level::Row, line);
  }

  std::string part() {
    if (schedule_.parts == 1) return "og::Part<Index>{}";
    const std::string parts = parameters_.divider(schedule_.parts);
    const std::string span = parameters_.index(schedule_.span);
    return fmt::format("og::part_of<Index, {}>({}, {}, {})", has_stages_, parts, span,
                       has_stages_ ? parameters_.stage() : "0");
  }

  void write_tile() {
    const Schedule& s = schedule_;
    const std::string columns = parameters_.index(s.kernel.columns);
    if (s.tile == Tile::Points) {
      add({fmt::format("const og::PointTile<Index, {}, {}, {}, {}> tile{{{}}};", s.lanes, s.items, s.ragged,
                       s.most_threads, columns)});
      return;
    }
    add({fmt::format("const auto part = {};", part())});
    if (has_stages_ && !s.kernel.stores_columns())
      add({fmt::format("if (stage == {} && part.number > 0) return;", phases_.phases.size() - 1)});
    const std::string rows = parameters_.index(floor_div(s.kernel.rows, s.row_lanes));
    if (s.tile == Tile::Patches) {
      add({fmt::format("og::PatchTile<Index, {}, {}, {}, {}, {}, {}> tile(part, {}, {});", s.lanes, s.items,
                       s.row_lanes, to_string(s.threads[0]), s.most_threads, !phases_.phases.back().scans.empty(), rows,
                       columns)});
    } else {
      const std::string width = parameters_.index(s.threads[0]);
      int slots = 0;
      for (const Value reduction : s.kernel.reductions()) slots += slots_of(reduction);
      add({fmt::format("og::RowTile<Index, {}, {}, {}, {}> tile(part, {}, {}, {}, {});", s.lanes, s.items, s.ragged,
                       s.cluster == 1 ? 0 : slots, rows, columns, width, parameters_.index(s.cluster_log2))});
    }
    if (const auto limit = s.kernel.limit()) add({fmt::format("tile.stop_at({});", expressions_.index(*limit))});
  }

  /// Ahead of what is computed from them, whose branches would make each wait for the one before.
  void write_row_loads() {
    std::vector<Value> loads = schedule_.kernel.loads();
    std::erase_if(loads, [](Value load) { return varies_by_column(load->vars) || reachable({load}).size() > 1; });
    if (std::ssize(loads) > kMaxLoadsInFlight) return;
    for (const Value load : loads) expressions_.value(load);
  }

  /// Ends the loops over chunks and lanes. `after` follows the lanes of each chunk, once for each row.
  Lines close_loops(const Lines& after = {}) {
    Lines body = expressions_.take(Level::Chunk);
    if (const Lines lanes = expressions_.take(Level::Lane); !lanes.empty())
      append(body, unrolled("lane", schedule_.lanes, lanes));
    if (!after.empty()) append(body, for_each_row(after));
    if (body.empty()) return {};
    body.insert(body.begin(), {"const Index chunk = tile.chunk(item);", "const auto lanes = tile.lanes(chunk);",
                               "if (!lanes.any()) continue;"});
    return unrolled("item", schedule_.items, body);
  }

  [[nodiscard]] Lines for_each_row(const Lines& body) const {
    return schedule_.row_lanes > 1 ? unrolled("r", schedule_.row_lanes, body) : body;
  }

  [[nodiscard]] Lines for_each_trip(const Lines& body) const {
    return is_streamed_ && !body.empty() ? block("for (tile.rewind(); tile.has_more(); tile.advance())", body) : body;
  }

  /// Adds a statement that runs once for each element.
  void for_each_column(const std::string& statement) {
    expressions_.add_for_rows(column_level_, schedule_.ragged ? "if (lanes.has(lane)) " + statement : statement);
  }

  /// A variable for each row.
  [[nodiscard]] std::string declare_total(const std::string& name, Value reduction, bool is_for_trip = false) const {
    if (is_spread(reduction))
      return fmt::format("og::{} {}[{}] = {{}};", is_for_trip ? "Deviations" : "Moments", name, schedule_.row_lanes);
    const Lines identities(schedule_.row_lanes, identity_text(reduction));
    return fmt::format("{} {}[] = {{{}}};", type_name(reduction->dtype), name, fmt::join(identities, ", "));
  }

  Lines early_loads(const Phase& phase) {
    Lines loops;
    if (schedule_.has_spans) return loops;
    for (const std::vector<Value>& wave : phase.early_loads) {
      for (const Value load : wave) {
        expressions_.carry(load.get());
        // A gather looks at its checked position again, to tell whether its result is NaN.
        for (const Value lookup : lookups_in(load->indices[0])) {
          const bool is_per_chunk = (lookup->vars & (bit(kChunk) | bit(kLane))) == bit(kChunk);
          if (lookup->kind == ValueNode::Kind::Checked && is_per_chunk) expressions_.carry(lookup.get());
        }
      }
      for (const Value load : wave) expressions_.value(load);
      if (&wave == &phase.early_loads.back() && !wave.empty()) {
        for (const Value guard : phase.guards) expressions_.carry(guard.get());
        for (const Value guard : phase.guards) expressions_.value(guard);
      }
      append(loops, close_loops());
    }
    return loops;
  }

  std::string partials_for(Value reduction) {
    constexpr int kFloatsInMoments = 4;
    const Index count = schedule_.when * schedule_.partials;
    if (!is_spread(reduction)) return parameters_.scratch(reduction->dtype, count);
    return fmt::format("reinterpret_cast<og::Moments*>({})",
                       parameters_.scratch(DType::Float32, kFloatsInMoments * count));
  }

  void write_reductions(const Phase& phase, std::size_t number) {
    const bool is_carry = phase.reductions.front()->kind == ValueNode::Kind::Scan;
    Lines loops = early_loads(phase);
    Lines end_of_trip;
    Lines collecting;
    Lines results;
    Lines publishing;
    for (const Value reduction : phase.reductions) {
      const std::string total = expressions_.fresh_name("total");
      const auto combine = [&](const std::string& name, const std::string& more) {
        return fmt::format("{0}{1} = og::{2}({0}{1}, {3});", name, expressions_.row(), reduction->function, more);
      };
      add({declare_total(total, reduction)});
      // Each trip has its own sum, so that a long row does not add small terms to a large one.
      const std::string running = is_streamed_ ? expressions_.fresh_name("sum") : total;
      if (is_streamed_) {
        loops.push_back(declare_total(running, reduction, true));
        end_of_trip.push_back(combine(total, running + expressions_.row()));
      }
      for_each_column(combine(running, expressions_.value(reduction->operands[0])));
      results.push_back(is_spread(reduction) ? fmt::format("og::reduce_moments<{}>(tile, {});", slots_, total)
                                             : fmt::format("tile.reduce<{}>({}, {}, og::by_{}());", slots_, total,
                                                           identity_text(reduction), reduction->function));
      slots_ += slots_of(reduction);
      if (has_stages_) {
        const std::string partials = partials_for(reduction);
        collecting.push_back(fmt::format("tile.collect({}, {}, part.{}, og::by_{}());", total, partials,
                                         is_carry ? "number" : "count", reduction->function));
        publishing.push_back(fmt::format("tile.publish({}, {});", total, partials));
      }
      if (is_carry) {
        carries_[reduction.get()] = total;
      } else {
        expressions_.bind(reduction, total + ((reduction->vars & bit(kRowLane)) != 0 ? "[r]" : "[0]") +
                                         (is_spread(reduction) ? ".spread" : ""));
      }
    }
    append(loops, close_loops());
    if (is_streamed_) append(loops, for_each_row(end_of_trip));
    loops = for_each_trip(loops);
    if (has_stages_) {
      loops = block(fmt::format("if (part.runs({}))", number), loops);
      append(loops, block("else", collecting));
      publishing.emplace_back("return;");
      append(results, block(fmt::format("if (part.ends_with({}))", number), publishing));
    }
    append(loops, results);
    add(is_carry ? block("if (part.count > 1)", loops) : loops);
    if (is_streamed_) expressions_.forget_carried();
  }

  void write_last_phase(const Phase& phase) {
    Lines loops = early_loads(phase);
    Lines scanning;
    for (const Value scan : phase.scans) {
      if (!carries_.contains(scan.get()))
        add({declare_total(carries_[scan.get()] = expressions_.fresh_name("total"), scan)});
      const std::string values = expressions_.fresh_name("upto");
      const std::string element = fmt::format("{}[item][{}]", values, schedule_.lanes > 1 ? "lane" : "0");
      loops.push_back(fmt::format("{} {}[{}][{}][{}];", type_name(scan->dtype), values, schedule_.items,
                                  schedule_.lanes, schedule_.row_lanes));
      loops.push_back(fmt::format("og::fill({}, {});", values, identity_text(scan)));
      for_each_column(fmt::format("{}{} = {};", element, expressions_.row(), expressions_.value(scan->operands[0])));
      scanning.push_back(fmt::format("tile.scan<{}>({}, {}, {}, og::by_{}());", scan->number != 0, values,
                                     carries_.at(scan.get()), identity_text(scan), scan->function));
      expressions_.bind(scan, element + ((scan->vars & bit(kRowLane)) != 0 ? "[r]" : "[0]"));
    }
    append(loops, close_loops());
    append(loops, scanning);
    Lines after;
    for (const Store& store : schedule_.kernel.stores) {
      if (!store.once_per_row) write_column_store(store, after);
    }
    append(loops, close_loops(after));
    add(for_each_trip(loops));
  }

  std::string scalar_store(const Store& store) {
    const std::string value = expressions_.value(store.value);
    const std::string offset = expressions_.index(store.offset);
    const std::string buffer = parameters_.buffer(store.tensor, store.value->dtype, true);
    if (store.combine.empty()) return fmt::format("{}[{}] = {};", buffer, offset, value);
    return fmt::format("og::combine_into({} + {}, {}, og::by_{}());", buffer, offset, value, store.combine);
  }

  /// Fills a vector with the store's values, and returns the statement that stores it.
  std::string vector_store(const Store& store, const Run& run, Level level) {
    const bool is_by_row = run.var == kLane && schedule_.row_lanes > 1;
    const std::string name = expressions_.fresh_name("y");
    const std::string vector = is_by_row ? name + "[r]" : name;
    const std::string value = expressions_.value(store.value);
    const std::string start = expressions_.index(run.start);
    expressions_.add(run.var == kLane ? Level::Chunk : level,
                     fmt::format("og::Vector<{}, {}> {}{};", type_name(store.value->dtype), run.lanes, name,
                                 is_by_row ? fmt::format("[{}]", schedule_.row_lanes) : ""));
    expressions_.add_for_rows(level, fmt::format("{}[{}] = {};", vector, run.var == kLane ? "lane" : "r", value));
    const std::string buffer = parameters_.buffer(store.tensor, store.value->dtype, true);
    const std::string lanes = run.var == kLane ? "lanes" : fmt::format("og::Lanes<{}, false>{{1}}", run.lanes);
    if (store.combine.empty()) return fmt::format("og::store({}, Index({}), {}, {});", buffer, start, vector, lanes);
    return fmt::format("og::combine_into({} + {}, {}, {}, og::by_{}());", buffer, start, vector, lanes, store.combine);
  }

  /// `after` gets what has to follow the lanes.
  void write_column_store(const Store& store, Lines& after) {
    const std::optional<Run> run = vector_run(schedule_, store.offset, 1);
    if (!run) {
      for_each_column(scalar_store(store));
    } else if (run->var == kLane) {
      after.push_back(vector_store(store, *run, Level::Lane));
    } else {
      expressions_.add(column_level_, vector_store(store, *run, column_level_));
    }
  }

  void write_row_store(const Store& store) {
    if (const std::optional<Run> run = vector_run(schedule_, store.offset, 1)) {
      add({"if (tile.writes_row()) " + vector_store(store, *run, Level::Row)});
    } else {
      expressions_.add_for_rows(Level::Row, "if (tile.writes_row()) " + scalar_store(store));
    }
  }

  const Schedule& schedule_;
  const Phases& phases_;
  Parameters& parameters_;
  Expressions expressions_;
  bool is_streamed_;
  bool has_stages_;
  Level column_level_;
  std::unordered_map<const ValueNode*, std::string> carries_;  ///< by scan
  int slots_ = 0;
};

std::string headers_for(const Schedule& schedule, bool overlaps) {
  std::vector<const char*> names{"tiles.cuh"};
  if (schedule.tile != Tile::Points) names.push_back(schedule.tile == Tile::Rows ? "rows.cuh" : "patches.cuh");
  if (std::ranges::any_of(schedule.kernel.reductions(), is_spread)) names.push_back("moments.cuh");
  if (schedule.kernel.scatters()) names.push_back("atomics.cuh");
  if (overlaps) names.push_back("overlap.cuh");
  std::string text;
  for (const char* name : names) text += fmt::format("#include \"{}\"\n", name);
  return module_source(text);
}

Emitted emit_version(const Schedule& schedule, EmitStyle style, const Buffers& buffers, HostExprs& host) {
  Parameters parameters(style.index_bytes, buffers, host, style.overlaps);
  const Phases phases = split_phases(schedule.kernel, schedule.resident, schedule.parts != 1);
  Lines body = KernelWriter(schedule, phases, parameters).body();
  // A product that follows can load its weights meanwhile.
  // Every block waits before it can return, so whatever waits for this kernel has waited for all before it.
  // A kernel's later stages overlap its first in any case. Their inputs were complete before that one started.
  const int last = schedule.parts == 1 ? 0 : static_cast<int>(phases.phases.size()) - 1;
  const bool waits = style.overlaps || last > 0;
  if (waits) body.insert(body.begin(), {"og::let_next_kernel_start();", "og::wait_for_previous_kernel();"});
  const char* entry = "opgraft_kernel";  // until `name_after_work`
  const auto& [x, y, z] = schedule.threads;
  const std::string head = fmt::format("extern \"C\" __global__ void __launch_bounds__({}) {}(\n    {})",
                                       (x * y * z).constant().value_or(schedule.most_threads), entry,
                                       fmt::join(parameters.declarations(), ",\n    "));
  const std::string label = schedule.label();
  Emitted emitted{fmt::format("{}// {}\nusing Index = og::uint{};\n\n{}\n", headers_for(schedule, waits), label,
                              8 * style.index_bytes, fmt::join(block(head, body), "\n")),
                  {}};
  for (int stage = 0; stage <= last; ++stage) {
    program::Launch launch{.module = 0,
                           .entry = entry,
                           .grid = {host(schedule.blocks), 1, 1},
                           .block = {host(x), host(y), host(z)},
                           .cluster = host(schedule.cluster),
                           .arguments = parameters.arguments(stage),
                           .overlaps = style.overlaps};
    const Index is_split = less(1, schedule.parts);
    const bool has_two_forms = stage == last && waits != style.overlaps;
    if (has_two_forms) emitted.steps.push_back({label, host(schedule.when * negate(is_split)), launch});
    launch.overlaps = stage > 0 ? waits : style.overlaps;
    emitted.steps.push_back({stage == last ? label : label + ", partial results",
                             host(schedule.when * (stage == last && !has_two_forms ? 1 : is_split)), launch});
  }
  return emitted;
}

}  // namespace

KernelVersions emit(const std::vector<Schedule>& schedules, EmitStyle style, const Buffers& buffers, HostExprs& host) {
  KernelVersions kernel;
  for (const Schedule& schedule : schedules) {
    kernel.versions.push_back(emit_version(schedule, style, buffers, host));
    for (const auto& [tensor, bytes] : vector_alignments(schedule))
      kernel.alignments[tensor] = std::max(kernel.alignments[tensor], bytes);
  }
  return kernel;
}

}  // namespace opgraft::compiler
