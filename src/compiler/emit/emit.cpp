#include "compiler/emit/emit.hpp"

#include <fmt/format.h>

#include "compiler/emit/expressions.hpp"
#include "compiler/emit/kernel_headers.hpp"
#include "compiler/schedule/access.hpp"
#include "compiler/schedule/phases.hpp"

namespace opgraft::compiler {
namespace {

void append(Lines& lines, const Lines& more) { lines.insert(lines.end(), more.begin(), more.end()); }

Lines block(const std::string& head, const Lines& body) {
  Lines lines{head + " {"};
  for (const std::string& line : body) lines.push_back(line.starts_with('#') ? line : "  " + line);
  lines.emplace_back("}");
  return lines;
}

Lines unrolled(const char* variable, int count, const Lines& body) {
  Lines lines{"#pragma unroll"};
  append(lines, block(fmt::format("for (int {0} = 0; {0} < {1}; ++{0})", variable, count), body));
  return lines;
}

class KernelWriter {
 public:
  KernelWriter(const Schedule& schedule, Parameters& parameters)
      : schedule_(schedule),
        parameters_(parameters),
        expressions_(schedule, parameters),
        is_streamed_(schedule.tile != Schedule::Tile::Points && !schedule.resident) {}

  Lines body() {
    expressions_.add(Level::Row, tile());
    const Phases phases = split_phases(schedule_.kernel, schedule_.resident);
    for (const ValueNode* value : phases.kept) expressions_.carry(value);
    for (const Phase& phase : phases.phases) write_phase(phase);
    for (const Store& store : schedule_.kernel.stores) {
      if (store.once_per_row) expressions_.add(Level::Row, "if (tile.writes_row()) " + scalar_store(store));
    }
    return expressions_.take(Level::Row);
  }

 private:
  std::string tile() {
    const Schedule& s = schedule_;
    const std::string columns = parameters_.index(s.kernel.columns);
    if (s.tile == Schedule::Tile::Points) {
      return fmt::format("const og::PointTile<Index, {}, {}, {}, {}> tile{{{}}};", s.lanes, s.items, s.ragged,
                         to_string(s.threads_x), columns);
    }
    const std::string rows = parameters_.index(s.kernel.rows);
    if (s.tile == Schedule::Tile::Columns)
      return fmt::format("og::ColumnTile<Index, {}> tile({}, {});", s.items, rows, columns);
    const std::string width = parameters_.index(s.threads_x);
    return fmt::format("og::RowTile<Index, {}, {}, {}, {}> tile({}, {}, {}, {});", s.lanes, s.items, s.ragged,
                       s.cluster == 1 ? 0 : s.kernel.reductions(), rows, columns, width,
                       parameters_.index(s.cluster_log2));
  }

  void add(const Lines& lines) {
    for (const std::string& line : lines) expressions_.add(Level::Row, line);
  }

  /// Ends the loops over chunks and lanes. `after` follows the lanes of each chunk.
  Lines close_loops(const Lines& after = {}) {
    Lines body = expressions_.take(Level::Chunk);
    if (const Lines lanes = expressions_.take(Level::Lane); !lanes.empty())
      append(body, unrolled("lane", schedule_.lanes, lanes));
    append(body, after);
    if (body.empty()) return {};
    body.insert(body.begin(), {"const Index chunk = tile.chunk(item);", "const auto lanes = tile.lanes(chunk);",
                               "if (!lanes.any()) continue;"});
    return unrolled("item", schedule_.items, body);
  }

  /// Adds a statement that runs once for each column.
  void for_each_column(const std::string& statement) {
    expressions_.add(schedule_.lanes > 1 ? Level::Lane : Level::Chunk,
                     schedule_.ragged ? "if (lanes.has(lane)) " + statement : statement);
  }

  std::string scalar_store(const Store& store) {
    const std::string value = expressions_.value(store.value);
    const std::string offset = expressions_.index(store.offset);
    return fmt::format("{}[{}] = {};", parameters_.buffer(store.tensor, store.value->dtype, true), offset, value);
  }

  /// Returns what has to follow the lanes.
  Lines write_column_stores() {
    Lines after;
    for (const Store& store : schedule_.kernel.stores) {
      if (store.once_per_row) continue;
      if (!is_vector(schedule_, store.offset, 1)) {
        for_each_column(scalar_store(store));
        continue;
      }
      const std::string vector = expressions_.fresh_name("y");
      expressions_.add(Level::Chunk, fmt::format("{} {};", expressions_.vector_type(store.value->dtype), vector));
      expressions_.add(Level::Lane, fmt::format("{}[lane] = {};", vector, expressions_.value(store.value)));
      const std::string start = expressions_.index(store.offset - Index::var(kLane, schedule_.lanes));
      after.push_back(fmt::format("og::store({}, Index({}), {}, lanes);",
                                  parameters_.buffer(store.tensor, store.value->dtype, true), start, vector));
    }
    return after;
  }

  void write_phase(const Phase& phase) {
    for (const Value load : phase.early_loads) expressions_.carry(load.get());
    for (const Value load : phase.early_loads) expressions_.value(load);
    Lines loops = close_loops();

    Lines end_of_trip;
    Lines results;
    for (const Value reduction : phase.reductions) {
      const std::string total = expressions_.fresh_name("total");
      const std::string identity = literal_text(identity_of(reduction->function, reduction->dtype));
      const auto declare = [&](const std::string& name) {
        return fmt::format("{} {} = {};", type_name(reduction->dtype), name, identity);
      };
      const auto combine = [&](const std::string& name, const std::string& more) {
        return fmt::format("{0} = og::{1}({0}, {2});", name, reduction->function, more);
      };
      expressions_.add(Level::Row, declare(total));
      // Each trip has its own sum, so that a long row does not add small terms to a large one.
      const std::string running = is_streamed_ ? expressions_.fresh_name("part") : total;
      if (is_streamed_) {
        loops.push_back(declare(running));
        end_of_trip.push_back(combine(total, running));
      }
      for_each_column(combine(running, expressions_.value(reduction->operands[0])));
      results.push_back(fmt::format("{0} = tile.reduce<{1}>({0}, {2}, og::by_{3}());", total, slots_++, identity,
                                    reduction->function));
      expressions_.bind(reduction, total);
    }
    append(loops, close_loops(phase.reductions.empty() ? write_column_stores() : Lines()));
    append(loops, end_of_trip);
    add(is_streamed_ && !loops.empty() ? block("for (tile.rewind(); tile.has_more(); tile.advance())", loops) : loops);
    add(results);
    if (is_streamed_) expressions_.forget_carried();
  }

  const Schedule& schedule_;
  Parameters& parameters_;
  Expressions expressions_;
  bool is_streamed_;
  int slots_ = 0;
};

}  // namespace

Emitted emit(const Schedule& schedule, int index_bytes, const FindMemory& find_memory, HostExprs& host) {
  Parameters parameters(index_bytes, find_memory, host);
  const Lines body = KernelWriter(schedule, parameters).body();
  const std::string entry = schedule.tile == Schedule::Tile::Points ? "opgraft_pointwise" : "opgraft_rows";
  const std::int64_t threads = (schedule.threads_x * schedule.threads_y).constant().value_or(kMaxThreads);
  const std::string head = fmt::format("extern \"C\" __global__ void __launch_bounds__({}) {}(\n    {})", threads,
                                       entry, fmt::join(parameters.declarations(), ",\n    "));
  return {fmt::format("{}\n{}\n{}\n{}\n// {}\nusing Index = og::uint{};\n\n{}\n", kernel_header("scalar.cuh"),
                      kernel_header("memory.cuh"), kernel_header("cluster.cuh"), kernel_header("tiles.cuh"),
                      schedule.label(), 8 * index_bytes, fmt::join(block(head, body), "\n")),
          {.module = 0,
           .entry = entry,
           .grid = {host(schedule.blocks), 1, 1},
           .block = {host(schedule.threads_x), host(schedule.threads_y), 1},
           .cluster = host(schedule.cluster),
           .arguments = parameters.arguments()}};
}

}  // namespace opgraft::compiler
