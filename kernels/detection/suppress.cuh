// Non-maximum suppression. One kernel lists the candidates whose scores pass, and another gives each list to a block,
// which goes down it in order of score and stops at its limit. Boxes are decoded only as far as it gets.
//
// One block would take long over a list of which thousands stay. So where lists are few and the limit is high, two
// kernels in between sort the head of each list, and test all its pairs on the whole GPU.
#pragma once

#include "detection/boxes.cuh"
#include "faults.cuh"
#include "sorting/block.cuh"

namespace og::detection {

using sorting::kAllLanes;
using Candidate = sorting::Item<2>;

/// Lists of candidates: one for each image, or for each class of each image.
struct Lists {
  Candidate* items;
  uint32* counts;
  uint32 room;      ///< of each list
  uint32 in_image;  ///< lists

  OG_INLINE Candidate* list(uint32 number) const { return items + int64(number) * room; }
};

struct ListCandidates {
  const void* scores;
  uint32 boxes, classes;
  bool has_classes_last;  ///< if not, each class has its own list
  float least;            ///< that passes
  const float* bar;       ///< if not null, a score must also be above this
  uint32 background;      ///< a class that has no candidates
  Lists lists;            ///< whose counts start at 0
};

template <class T>
OG_INLINE void list_candidates(const ListCandidates& p) {
  constexpr int kScores = 8;
  __shared__ uint32 in_block, block_start;
  // A line is as much of the scores as lies together in memory and in one image.
  const uint32 length = p.has_classes_last ? p.boxes * p.classes : p.boxes, tile = kScores * blockDim.x;
  const uint32 tiles = (length + tile - 1) / tile, line = blockIdx.x / tiles;
  const uint32 first = blockIdx.x % tiles * tile + threadIdx.x;
  const T* const given = static_cast<const T*>(p.scores) + int64(line) * length;
  float scores[kScores];
#pragma unroll
  for (int step = 0; step < kScores; ++step)
    scores[step] = cast<float>(given[min(first + step * blockDim.x, length - 1)]);
  const auto class_at = [&](uint32 at) { return (p.has_classes_last ? at : line) % p.classes; };
  uint32 passed = 0;
#pragma unroll
  for (int step = 0; step < kScores; ++step) {
    const uint32 at = first + step * blockDim.x;
    if (at < length && scores[step] >= p.least && (p.bar == nullptr || scores[step] > *p.bar))
      passed |= uint32(class_at(at) != p.background) << step;
  }

  // A block whose candidates all go to one list takes their places with one global atomic.
  const bool is_spread = p.has_classes_last && p.lists.in_image > 1;
  uint32 place = 0;
  if (!is_spread) {
    if (threadIdx.x == 0) in_block = 0;
    __syncthreads();
    if (passed != 0) place = atomicAdd(&in_block, uint32(__popc(passed)));
    __syncthreads();
    if (threadIdx.x == 0) block_start = in_block == 0 ? 0 : atomicAdd(p.lists.counts + line, in_block);
    __syncthreads();
    place += block_start;
  }
#pragma unroll
  for (int step = 0; step < kScores; ++step) {
    if ((passed >> step & 1) == 0) continue;
    const uint32 at = first + step * blockDim.x, kind = class_at(at);
    const uint32 list = is_spread ? line * p.classes + kind : line;
    if (is_spread) place = atomicAdd(p.lists.counts + list, 1U);
    const uint32 position = kind * p.boxes + (p.has_classes_last ? at / p.classes : at);
    p.lists.list(list)[place++] = sorting::item_of(scores[step], position, true);
  }
}

/// The best `sorted.room` candidates of each list. That is 0 where heads are not used.
struct Heads {
  Lists sorted;
  uint32* rivals;  ///< [lists, words, candidates]: a bit for each better one that suppresses it, if that stays

  OG_INLINE uint32* rivals_in(uint32 list) const {
    return rivals + int64(list) * ((sorted.room + 31) / 32) * sorted.room;
  }
};
constexpr int kLongestHead = 8192;

struct SortHeads {
  Lists candidates, sorted;
};

OG_INLINE void sort_heads(const SortHeads& p) {
  Candidate* const items = sorting::shared_items<Candidate>();
  const Candidate* const candidates = p.candidates.list(blockIdx.x);
  const uint32 listed = p.candidates.counts[blockIdx.x];
  sorting::for_each_batch(
      items, listed, listed, p.sorted.room, [&](uint32 at) { return candidates[at]; },
      [&](uint32 done, uint32 batch) {
        for (uint32 at = threadIdx.x; at < batch; at += blockDim.x) p.sorted.list(blockIdx.x)[done + at] = items[at];
        return true;
      });
  if (threadIdx.x == 0) p.sorted.counts[blockIdx.x] = min(listed, p.sorted.room);
}

struct Suppress {
  Boxes boxes;
  Lists candidates, kept;
  Heads heads;
  uint32 most;  ///< candidates of a list that are looked at
  bool ignores_classes;
  float threshold;
  // These take the place of `threshold` and `kept.room`, if they are not null.
  const float* given_threshold;
  const int64* given_limit;
  uint32* status;  ///< null if the threshold was checked when the model was built

  OG_INLINE float overlap() const { return given_threshold != nullptr ? *given_threshold : threshold; }
  OG_INLINE uint32 class_of(Candidate item) const { return ignores_classes ? 0 : item.position() / boxes.boxes; }
  template <class T, class Shape>
  OG_INLINE Shape shape_of(uint32 list, Candidate item) const {
    float box[Shape::kSize];
    read_box<T>(boxes, list / kept.in_image, item.position(), box);
    return Shape::from(box, boxes.reorders);
  }
};

constexpr int kRivalsTile = 128;

/// A block, of kRivalsTile threads, for each pair of tiles of each head.
template <class T, class Shape>
OG_INLINE void find_rivals(const Suppress& p) {
  __shared__ Shape shapes[kRivalsTile];
  __shared__ uint32 classes[kRivalsTile];
  const Lists& heads = p.heads.sorted;
  const uint32 tiles = (heads.room + kRivalsTile - 1) / kRivalsTile, list = blockIdx.x / (tiles * tiles);
  const uint32 first = blockIdx.x / tiles % tiles * kRivalsTile, first_rival = blockIdx.x % tiles * kRivalsTile;
  const uint32 length = heads.counts[list], own = first + threadIdx.x;
  if (first_rival > first || first >= length) return;
  const Candidate item = heads.list(list)[min(own, length - 1)];
  const Candidate rival = heads.list(list)[min(first_rival + threadIdx.x, length - 1)];
  const Shape shape = p.shape_of<T, Shape>(list, item);
  shapes[threadIdx.x] = p.shape_of<T, Shape>(list, rival);
  classes[threadIdx.x] = p.class_of(rival);
  __syncthreads();
  const float threshold = p.overlap();
  const uint32 kind = p.class_of(item);
  for (uint32 start = 0; start < kRivalsTile && first_rival + start <= own && own < length; start += 32) {
    uint32 rivals = 0;
#pragma unroll 4
    for (uint32 bit = 0; bit < 32; ++bit) {
      const bool matters = first_rival + start + bit < own && classes[start + bit] == kind;
      rivals |= uint32(matters && shapes[start + bit].overlaps(shape, threshold)) << bit;
    }
    p.heads.rivals_in(list)[(first_rival + start) / 32 * heads.room + own] = rivals;
  }
}

/// A warp's candidates that stay, given each one's `rivals` among them. It adds those below `limit` to `kept`.
OG_INLINE uint32 settle_warp(bool is_alive, uint32 rivals, Candidate item, Candidate* kept, uint32 count,
                             uint32 limit) {
  // Each round settles at least one more lane, and only the greedy choice is a fixed point.
  uint32 staying = __ballot_sync(kAllLanes, is_alive);
  for (uint32 before = 0; staying != before;) {
    before = staying;
    staying = __ballot_sync(kAllLanes, is_alive && (rivals & before) == 0);
  }
  const uint32 lane = threadIdx.x % 32, place = count + __popc(staying & ((1U << lane) - 1));
  if ((staying >> lane & 1) != 0 && place < limit) kept[place] = item;
  return staying;
}

/// Goes down the block's head, and returns how many stay.
OG_INLINE uint32 sweep_head(const Heads& heads, Candidate* kept, uint32 limit) {
  __shared__ uint32 stayed[kLongestHead / 32];
  const uint32 length = heads.sorted.counts[blockIdx.x], room = heads.sorted.room, warp = threadIdx.x / 32;
  uint32 count = 0;
  for (uint32 first = 0; first < length && count < limit; first += blockDim.x) {
    const uint32 own = min(first + threadIdx.x, length - 1), settled = first / 32;
    const Candidate item = heads.sorted.list(blockIdx.x)[own];
    const uint32* const rivals = heads.rivals_in(blockIdx.x) + own;
    uint32 near[sorting::kMostWarps], beaten = first + threadIdx.x >= length;
#pragma unroll
    for (uint32 turn = 0; turn < sorting::kMostWarps; ++turn)
      near[turn] = settled + turn <= own / 32 ? rivals[(settled + turn) * room] : 0;
#pragma unroll 16
    for (uint32 word = 0; word < settled; ++word) beaten |= rivals[word * room] & stayed[word];
#pragma unroll
    for (uint32 turn = 0; turn < sorting::kMostWarps; ++turn) {
      if (32 * turn >= min(blockDim.x, length - first)) break;
      if (warp == turn) {
        const uint32 staying = settle_warp(beaten == 0, near[turn], item, kept, count, limit);
        if (threadIdx.x % 32 == 0) stayed[settled + turn] = staying;
      }
      __syncthreads();
      count = min(count + __popc(stayed[settled + turn]), limit);
      beaten |= near[turn] & stayed[settled + turn];
    }
  }
  return count;
}

/// Shared memory holds a `Shape` and a class for each thread, after the items.
template <class T, class Shape>
OG_INLINE void suppress(const Suppress& p) {
  __shared__ uint32 survivors[sorting::kMostWarps];
  Candidate* const items = sorting::shared_items<Candidate>();
  Shape* const shapes = reinterpret_cast<Shape*>(items + sorting::kEach * blockDim.x);
  uint32* const classes = reinterpret_cast<uint32*>(shapes + blockDim.x);
  const uint32 lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const float threshold = p.overlap();
  uint32 limit = p.kept.room;
  if (p.given_limit != nullptr) limit = uint32(min(max(*p.given_limit, 0LL), int64(limit)));
  if (p.status != nullptr && !(threshold >= 0 && threshold <= 1)) {
    if (threadIdx.x == 0) report_fault(p.status, 1);
    limit = 0;
  }
  Candidate* const kept = p.kept.list(blockIdx.x);
  const bool has_head = p.heads.sorted.room > 0;
  uint32 count = has_head ? sweep_head(p.heads, kept, limit) : 0;

  const auto shape_of = [&](Candidate item) { return p.shape_of<T, Shape>(blockIdx.x, item); };
  // Each thread has one of the next `size` candidates.
  const auto sweep = [&](Candidate item, uint32 size) {
    const Shape shape = shape_of(item);
    const uint32 kind = p.class_of(item);
    const auto yields_to = [&](uint32 other) {
      return classes[other] == kind && shapes[other].overlaps(shape, threshold);
    };
    bool is_alive = threadIdx.x < size;
    for (uint32 first = 0; first < count; first += blockDim.x) {
      const uint32 shown = min(blockDim.x, count - first);
      if (threadIdx.x < shown) {
        shapes[threadIdx.x] = shape_of(kept[first + threadIdx.x]);
        classes[threadIdx.x] = p.class_of(kept[first + threadIdx.x]);
      }
      __syncthreads();
      for (uint32 other = 0; other < shown && is_alive; ++other) is_alive = !yields_to(other);
      __syncthreads();
    }
    shapes[threadIdx.x] = shape;
    classes[threadIdx.x] = kind;
    __syncthreads();
    uint32 rivals = 0;  // the better lanes of its warp that suppress it, if they stay
    for (uint32 other = 0; other < lane && is_alive; ++other) rivals |= uint32(yields_to(32 * warp + other)) << other;

    for (uint32 turn = 0; 32 * turn < size && count < limit; ++turn) {
      if (warp == turn) {
        const uint32 staying = settle_warp(is_alive, rivals, item, kept, count, limit);
        if (lane == 0) survivors[turn] = staying;
      }
      __syncthreads();
      count = min(count + __popc(survivors[turn]), limit);
      for (uint32 rest = survivors[turn]; warp > turn && rest != 0 && is_alive; rest &= rest - 1)
        is_alive = !yields_to(32 * turn + __ffs(rest) - 1);
    }
    __syncthreads();
  };

  const Candidate* const candidates = p.candidates.list(blockIdx.x);
  const uint32 listed = p.candidates.counts[blockIdx.x], swept = has_head ? p.heads.sorted.counts[blockIdx.x] : 0;
  const Candidate last = swept == 0 ? Candidate{} : p.heads.sorted.list(blockIdx.x)[swept - 1];
  sorting::for_each_batch(
      items, listed, listed - swept, count < limit ? p.most - swept : 0,
      [&](uint32 at) { return swept == 0 || last < candidates[at] ? candidates[at] : Candidate::absent(); },
      [&](uint32 /*done*/, uint32 batch) {
        for (uint32 first = 0; first < batch && count < limit; first += blockDim.x)
          sweep(items[min(first + threadIdx.x, batch - 1)], min(blockDim.x, batch - first));
        return count < limit;
      });
  if (threadIdx.x == 0) p.kept.counts[blockIdx.x] = count;
}

/// Rows of image, class and box. The lists' counts have been made offsets.
struct WriteSelected {
  Lists kept;
  uint32 boxes;
  int64* rows;
};

OG_INLINE void write_selected(const WriteSelected& p) {
  const uint32 start = p.kept.counts[blockIdx.x], count = p.kept.counts[blockIdx.x + 1] - start;
  for (uint32 at = threadIdx.x; at < count; at += blockDim.x) {
    int64* const row = p.rows + 3 * int64(start + at);
    row[0] = blockIdx.x / p.kept.in_image;
    row[1] = blockIdx.x % p.kept.in_image;
    row[2] = p.kept.list(blockIdx.x)[at].position() % p.boxes;
  }
}

/// The best `rows` of each image, padded. An output that nothing reads is null.
struct WriteDetections {
  Boxes boxes;
  const void* given_scores;
  Lists kept;
  uint32 rows;
  bool applies_sigmoid, clips;
  bool appends_score;  ///< to each box
  int32 padding_class;
  void *detections, *scores;
  int32 *classes, *indices, *counts;
};

template <class T, int Size>
OG_INLINE void write_detections(const WriteDetections& p) {
  const uint32 image = blockIdx.x, first_list = image * p.kept.in_image, boxes = p.boxes.boxes;
  const auto write = [&](uint32 row, const float(&box)[Size], float score, int32 kind, int32 index) {
    const int64 at = int64(image) * p.rows + row;
    if (p.detections != nullptr) {
      T* const numbers = static_cast<T*>(p.detections) + at * (Size + p.appends_score);
#pragma unroll
      for (int k = 0; k < Size; ++k) numbers[k] = cast<T>(p.clips ? maximum(minimum(box[k], 1.0f), 0.0f) : box[k]);
      if (p.appends_score) numbers[Size] = cast<T>(score);
    }
    if (p.scores != nullptr) static_cast<T*>(p.scores)[at] = cast<T>(score);
    if (p.classes != nullptr) p.classes[at] = kind;
    if (p.indices != nullptr) p.indices[at] = index;
  };

  uint32 own = 0;
  for (uint32 list = threadIdx.x; list < p.kept.in_image; list += blockDim.x) own += p.kept.counts[first_list + list];
  const uint32 present = sorting::sum_over_block(own).total, count = min(present, p.rows);
  Candidate* const items = sorting::shared_items<Candidate>();
  const auto source = [&](uint32 at) {
    const uint32 list = first_list + at / p.kept.room, place = at % p.kept.room;
    return place < p.kept.counts[list] ? p.kept.list(list)[place] : Candidate::absent();
  };
  sorting::for_each_batch(items, p.kept.in_image * p.kept.room, present, count, source, [&](uint32 done, uint32 batch) {
    for (uint32 at = threadIdx.x; at < batch; at += blockDim.x) {
      const uint32 position = items[at].position(), kind = position / boxes, number = position % boxes;
      float box[Size];
      read_box<T>(p.boxes, image, position, box);
      const int64 offset = (int64(image) * boxes + number) * p.boxes.classes + kind;
      const float score = cast<float>(static_cast<const T*>(p.given_scores)[offset]);
      write(done + at, box, p.applies_sigmoid ? sigmoid(score) : score, kind,
            p.boxes.box_classes == 1 ? number : position);
    }
    return true;
  });
  const float nothing[Size] = {};
  for (uint32 row = count + threadIdx.x; row < p.rows; row += blockDim.x) write(row, nothing, 0, p.padding_class, -1);
  if (threadIdx.x == 0 && p.counts != nullptr) p.counts[image] = count;
}

}  // namespace og::detection
