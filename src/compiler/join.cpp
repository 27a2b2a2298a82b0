#include "compiler/join.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <map>
#include <set>

#include "compiler/emit/module_source.hpp"
#include "compiler/generate_counted.hpp"
#include "compiler/lower/boundary.hpp"
#include "compiler/model/builtin.hpp"
#include "compiler/plan/counted.hpp"
#include "compiler/plan/link.hpp"
#include "compiler/select/partition.hpp"
#include "compiler/trace.hpp"
#include "opgraft/error.hpp"
#include "program/validate.hpp"

namespace opgraft::compiler {
namespace {

using program::Program;

/// A node of the grafted model.
struct Unit {
  const Graft* graft;  ///< null for one of the host's
  std::vector<std::string> reads, writes;
};

/// Writers before their readers.
std::vector<Unit> in_order(const std::vector<Unit>& units) {
  std::set<std::string> unwritten;
  for (const Unit& unit : units) unwritten.insert(unit.writes.begin(), unit.writes.end());
  unwritten.erase("");
  std::vector<Unit> ordered;
  std::multimap<std::string, const Unit*> waiting;
  for (const Unit& unit : units) {
    for (std::vector<const Unit*> candidates{&unit}; !candidates.empty();) {
      const Unit* next = candidates.back();
      candidates.pop_back();
      const auto missing =
          std::ranges::find_if(next->reads, [&](const auto& name) { return unwritten.contains(name); });
      if (missing != next->reads.end()) {
        waiting.emplace(*missing, next);
        continue;
      }
      ordered.push_back(*next);
      for (const std::string& name : next->writes) {
        unwritten.erase(name);
        while (const auto reader = waiting.extract(name)) candidates.push_back(reader.mapped());
      }
    }
  }
  return ordered;
}

std::vector<Unit> units_of(const Model& model, const Grafting& grafting) {
  std::vector<Unit> units;
  const std::set<int> removed(grafting.removed.begin(), grafting.removed.end());
  for (int node = 0; node < std::ssize(model.graph.nodes); ++node) {
    if (!removed.contains(node))
      units.push_back({nullptr, model.connections.reads(node), model.graph.nodes[node].outputs});
  }
  for (const Graft& graft : grafting.grafts) {
    Unit& unit = units.emplace_back(Unit{&graft, graft.inputs, {}});
    for (const Declared& output : graft.outputs) unit.writes.push_back(output.name);
  }
  return in_order(units);
}

template <class Item>
void add_missing(std::vector<Item>& items, const std::vector<Item>& more) {
  std::ranges::copy_if(more, std::back_inserter(items),
                       [&](const Item& each) { return !std::ranges::count(items, each); });
}

/// Null for a generated graft.
const Builtin* builtin_of(const Model& model, const Graft& graft) {
  const auto owner = [&](int member) { return model.shapes.nodes[member].builtin; };
  const auto own = std::ranges::find_if(graft.members, [&](int member) { return owner(member) != nullptr; });
  return graft.builtin.empty() || own == graft.members.end() ? nullptr : owner(*own);
}

bool is_sharing_builtin(const Model& model, const Graft& graft) {
  const Builtin* builtin = builtin_of(model, graft);
  return builtin != nullptr && builtin->may_share_graft;
}

bool selects(const Model& model, const Graft& graft) {
  const Builtin* builtin = builtin_of(model, graft);
  return builtin != nullptr && builtin->selects;
}

/// Whether all its kernels are plain ones, none of which is tuned for sizes that the host knows.
bool is_plain(const Model& model, const Graft& graft) {
  const auto multiplies = [&](int member) { return !model.shapes.nodes[member].contractions.empty(); };
  return graft.builtin.empty() ? std::ranges::none_of(graft.members, multiplies) : selects(model, graft);
}

/// A graft cannot read the counted axes of those before it.
class CannotCount : public Error {
 public:
  CannotCount(const Graft& graft, const std::string& cause) : Error(cause), reader(&graft) {}
  const Graft* reader;
};

Program reading_counts(const Model& model, const Graft& graft, const std::map<std::string, CountedAxis>& counted) {
  const auto axes_of = [&](const Program& program) {
    std::vector<CountedAxis> axes;
    for (int input = 0; input < std::ssize(program.inputs); ++input) {
      if (const auto found = counted.find(program.inputs[input].name); found != counted.end())
        axes.push_back({input, found->second.axis, found->second.count});
    }
    return axes;
  };
  if (axes_of(graft.program).empty()) return graft.program;
  if (!is_plain(model, graft)) throw CannotCount(graft, "its kernels are chosen by sizes that the host must know");
  try {
    const Program program = graft.builtin.empty() ? generate_for_counts(model, graft) : graft.program;
    return with_counted_axes(program, axes_of(program), {module_source, selects(model, graft)});
  } catch (const Error& error) {
    throw CannotCount(graft, error.what());
  }
}

/// Of `inner`, the counts are added that no output of the whole needs.
Program linked(const Model& model, const std::vector<const Graft*>& parts, std::set<std::string> inner) {
  std::deque<Program> programs;
  std::vector<const Program*> addresses;
  std::map<std::string, CountedAxis> counted;  // by tensor
  std::set<std::string> observed;
  for (const Graft* part : parts) {
    const Program& program = programs.emplace_back(reading_counts(model, *part, counted));
    addresses.push_back(&program);
    for (const program::Output& output : program.outputs) {
      if (const auto exact = output.exact) counted[output.name] = {0, exact->axis, program.outputs[exact->count].name};
    }
    if (!selects(model, *part)) continue;
    const Node& node = model.graph.nodes[part->members.front()];
    observed.insert(node.inputs.begin(), node.inputs.end());
    observed.insert(node.outputs.begin(), node.outputs.end());
  }
  for (const auto& [tensor, axis] : counted) inner.insert(axis.count);
  for (const auto& [tensor, axis] : counted) {
    if (!inner.contains(tensor)) inner.erase(axis.count);
  }
  return link(addresses, inner, observed);
}

/// Throws `Error` if they cannot be one graft.
Graft graft_of_parts(const Model& model, const std::vector<const Graft*>& parts, const std::set<std::string>& inner) {
  Graft whole;
  std::map<std::string, Declared> declared;
  for (const Graft* part : parts) {
    add_missing(whole.members, part->members);
    add_missing(whole.body, part->body);
    add_missing(whole.constants, part->constants);
    // A part that is generated again for counts may compile in a constant that it took as an input.
    for (const std::string& name : part->inputs) {
      if (model.graph.constants.contains(name)) add_missing(whole.constants, {name});
    }
    for (const Declared& output : part->outputs) declared.emplace(output.name, output);
    whole.saving += part->saving;
    if (!part->builtin.empty()) whole.builtin = part->builtin;
  }
  std::ranges::sort(whole.members);
  std::ranges::sort(whole.body);
  std::set<int> seen(whole.body.begin(), whole.body.end());
  for (const Graft* part : parts) {
    std::ranges::copy_if(part->ends, std::back_inserter(whole.ends),
                         [&](const Graft::End& end) { return seen.insert(end.node).second; });
  }

  whole.program = linked(model, parts, inner);
  for (const program::Output& output : whole.program.outputs) {
    const Declared as_count{output.name, static_cast<int>(output.dtype), std::vector<Declared::Dim>()};
    whole.outputs.push_back(declared.try_emplace(output.name, as_count).first->second);
  }
  program::Usage usage = expected_usage(model.shapes, whole.program.inputs);
  for (std::size_t at = 0; at < usage.inputs.size(); ++at)
    usage.inputs[at].index_limit = whole.program.usage.inputs[at].index_limit;
  whole.program.usage = std::move(usage);
  program::validate(whole.program);
  for (const program::Input& input : whole.program.inputs) {
    const std::optional<int> writer = model.connections.producer(input.name);
    if (writer && std::ranges::binary_search(whole.body, *writer))
      throw Error(fmt::format("one takes '{}' from the host, and another computes it", input.name));
    whole.inputs.push_back(input.name);
    std::erase(whole.constants, input.name);
  }
  return whole;
}

/// The model's nodes, with who reads what.
class Joiner {
 public:
  Joiner(const Model& model, const Grafting& grafting)
      : model_(model), units_(units_of(model, grafting)), producers_(units_.size()) {
    std::map<std::string, int> writers;
    for (int at = 0; at < std::ssize(units_); ++at) {
      for (const std::string& name : units_[at].reads) {
        readers_[name].insert(at);
        if (!name.empty() && writers.contains(name)) producers_[at].push_back(writers[name]);
      }
      for (const std::string& name : units_[at].writes) writers[name] = at;
      const Graft* graft = units_[at].graft;
      if (graft != nullptr && (graft->builtin.empty() || is_sharing_builtin(model, *graft))) candidates_.push_back(at);
    }
  }

  /// The joined grafts. `replaced` gets their parts.
  std::vector<Graft> run(std::set<const Graft*>& replaced) {
    for (;;) {
      try {
        replaced.clear();
        return join_all(replaced);
      } catch (const CannotCount& error) {
        Trace().say(fmt::format("The graft of {} waits for a count: {}",
                                describe(model_.graph.nodes[error.reader->members.back()]), error.what()));
        std::erase_if(candidates_, [&](int at) { return units_[at].graft == error.reader; });
      }
    }
  }

 private:
  std::vector<Graft> join_all(std::set<const Graft*>& replaced) {
    const auto may_join = [&](int first, int second, std::size_t /*size*/) {
      const Graft &a = *units_[first].graft, &b = *units_[second].graft;
      if (selects(model_, a) || selects(model_, b)) return is_plain(model_, a) && is_plain(model_, b);
      return is_sharing_builtin(model_, a) || is_sharing_builtin(model_, b);
    };
    std::vector<Graft> grafts;
    for (const std::vector<int>& group : convex_groups(producers_, candidates_, may_join)) {
      if (group.size() == 1) continue;
      std::vector<const Graft*> parts;
      std::set<std::string> inner;
      for (const int at : group) {
        parts.push_back(units_[at].graft);
        for (const std::string& name : units_[at].writes) {
          if (!readers_[name].empty() && std::ranges::includes(group, readers_[name]) &&
              !model_.connections.is_graph_output(name))
            inner.insert(name);
        }
      }
      try {
        grafts.push_back(graft_of_parts(model_, parts, inner));
        replaced.insert(parts.begin(), parts.end());
      } catch (const CannotCount&) {
        throw;
      } catch (const Error& error) {
        Trace().say(fmt::format("{} grafts round a built-in stay apart: {}", parts.size(), error.what()));
      }
    }
    return grafts;
  }

  const Model& model_;
  std::vector<Unit> units_;
  std::vector<std::vector<int>> producers_;
  std::map<std::string, std::set<int>> readers_;
  std::vector<int> candidates_;
};

}  // namespace

Grafting join_grafts(const Model& model, Grafting grafting) {
  const auto may_share = [&](const Graft& graft) { return is_sharing_builtin(model, graft); };
  // A forced plan is known by its label, which linking would replace.
  if (!model.options.plan.empty() || std::ranges::none_of(grafting.grafts, may_share)) return grafting;

  std::set<const Graft*> replaced;
  std::vector<Graft> grafts = Joiner(model, grafting).run(replaced);
  for (Graft& graft : grafting.grafts) {
    if (!replaced.contains(&graft)) grafts.push_back(std::move(graft));
  }
  std::ranges::sort(grafts, {}, [](const Graft& graft) { return graft.members.front(); });
  grafting.grafts = std::move(grafts);
  return grafting;
}

}  // namespace opgraft::compiler
