#include "batch/grouping.hpp"

#include <bit>
#include <cstdint>
#include <cstring>
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

// For loops that spend nanoseconds on a row.
void check_interrupt_at(Index row) {
  if (row % 65536 == 65535) check_interrupt();
}

std::uint64_t mix(std::uint64_t value) {
  value *= 0x9E3779B97F4A7C15;
  return value ^ (value >> 32);
}

// A bijection for keys of up to one word, so that equal hashes prove those equal.
inline std::uint64_t hash_of(const char* key, Index n_bytes) {
  std::uint64_t hash = 0, word;
  for (; n_bytes >= 8; n_bytes -= 8, key += 8) {
    std::memcpy(&word, key, 8);
    hash = mix(hash ^ word);
  }
  for (word = 0; n_bytes > 0;) word = word << 8 | static_cast<unsigned char>(key[--n_bytes]);
  return mix(hash ^ word);
}

// Keys that lie close together as integers, such as serial numbers, need no hashing.
template <class Integer>
std::optional<Indices> number_by_offset(const char* keys, Index n_rows, Index* codes) {
  const auto key = [&](Index i) {
    Integer value;
    std::memcpy(&value, keys + i * sizeof value, sizeof value);
    return value;
  };
  const Index n_parts = threads_for(50.0 * n_rows);
  std::vector<std::pair<Integer, Integer>> ranges(n_parts);
  parallel_ranges(n_rows, 1, n_parts, [&](Index part, Index begin, Index end) {
    Integer low = std::numeric_limits<Integer>::max(), high = std::numeric_limits<Integer>::min();
    for (Index i = begin; i < end; ++i) low = std::min(low, key(i)), high = std::max(high, key(i));
    ranges[part] = {low, high};
  });
  auto [least, most] = ranges[0];
  for (const auto& [low, high] : ranges) least = std::min(least, low), most = std::max(most, high);
  const auto offset = [base = std::uint64_t(least)](Integer value) {
    return std::uint64_t(value) - base;
  };
  if (offset(most) >= std::uint64_t(n_rows / 2)) return {};
  Indices firsts, table(offset(most) + 1, -1);
  Index done = 0;
  for (; done < n_rows && firsts.size() < table.size(); ++done) {
    check_interrupt_at(done);
    Index& code = table.at(offset(key(done)));
    if (code < 0) {
      code = std::ssize(firsts);
      firsts.push_back(done);
    }
    codes[done] = code;
  }
  // Once every key has appeared, the table no longer changes.
  parallel_ranges(n_rows - done, 1, n_parts, [&](Index, Index begin, Index end) {
    for (Index i = done + begin, stop = done + end; i < stop; ++i) {
      check_interrupt_at(i);
      codes[i] = table.at(offset(key(i)));
    }
  });
  return firsts;
}

Indices number_by_hash(const char* keys, Index n_rows, Index key_bytes, Index* codes) {
  struct Slot {
    std::uint64_t hash;
    Index code = -1;
  };
  constexpr Index kRun = 128;
  std::uint64_t hashes[kRun];
  Indices firsts;
  std::vector<Slot> table(1024);
  for (Index i = 0; i < n_rows; ++i) {
    check_interrupt_at(i);
    const size_t mask = table.size() - 1;
    const char* const key = keys + i * key_bytes;
    if (i % kRun == 0) {
      for (Index j = 0; j < std::min(kRun, n_rows - i); ++j) {
        hashes[j] = hash_of(key + j * key_bytes, key_bytes);
        __builtin_prefetch(&table[hashes[j] & mask]);
      }
    }
    const std::uint64_t hash = hashes[i % kRun];
    size_t at = hash & mask;
    const auto holds_key = [&](const Slot& slot) {
      return slot.hash == hash &&
             (key_bytes <= 8 ||
              std::memcmp(key, keys + firsts[slot.code] * key_bytes, key_bytes) == 0);
    };
    while (table[at].code >= 0 && !holds_key(table[at])) at = (at + 1) & mask;
    if (table[at].code < 0) {
      table[at] = {hash, std::ssize(firsts)};
      firsts.push_back(i);
    }
    codes[i] = table[at].code;
    if (3 * firsts.size() < table.size()) continue;
    for (const Slot& slot : std::exchange(table, std::vector<Slot>(2 * table.size()))) {
      if (slot.code < 0) continue;
      for (at = slot.hash & (table.size() - 1); table[at].code >= 0;)
        at = (at + 1) & (table.size() - 1);
      table[at] = slot;
    }
  }
  return firsts;
}

}  // namespace

Indices number_keys(const char* keys, Index n_rows, Index key_bytes, Index* codes) {
  auto firsts = key_bytes == 8   ? number_by_offset<std::int64_t>(keys, n_rows, codes)
                : key_bytes == 4 ? number_by_offset<std::int32_t>(keys, n_rows, codes)
                : key_bytes == 2 ? number_by_offset<std::int16_t>(keys, n_rows, codes)
                : key_bytes == 1 ? number_by_offset<std::int8_t>(keys, n_rows, codes)
                                 : std::nullopt;
  return firsts ? std::move(*firsts) : number_by_hash(keys, n_rows, key_bytes, codes);
}

Grouping::Grouping(std::span<const Index> codes, std::span<const Index> groups)
    : rows(new Index[codes.size()]), starts(groups.size() + 1) {
  const Index n = std::ssize(codes), n_codes = std::ssize(groups);
  prefer_huge_pages(rows.get(), n * sizeof(Index));
  // A counting sort, with the rows split between threads.
  const Index n_parts = std::min(threads_for(50.0 * n), 1 + n / (4 * n_codes));
  std::vector<Indices> places(n_parts, Indices(n_codes));
  parallel_ranges(n, 1, n_parts, [&](Index part, Index begin, Index end) {
    for (Index i = begin; i < end; ++i) {
      check_interrupt_at(i);
      ++places[part][codes[i]];
    }
  });
  for (const Indices& counts : places)
    for (Index c = 0; c < n_codes; ++c) starts[groups[c] + 1] += counts[c];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  for (Index c = 0; c < n_codes; ++c) {
    Index next = starts[groups[c]];
    for (Indices& place : places) next += std::exchange(place[c], next);
  }
  parallel_ranges(n, 1, n_parts, [&](Index part, Index begin, Index end) {
    Index* const place = places[part].data();
    for (Index i = begin; i < end; ++i) {
      check_interrupt_at(i);
      if (i + 16 < end) __builtin_prefetch(rows.get() + place[codes[i + 16]], 1);
      rows[place[codes[i]]++] = i;
    }
  });
}

Indices lagged_rows(const Grouping& grouping, const bool* is_tied, Index lag) {
  Indices lagged(grouping.starts.back(), -1), last_rows;
  for (Index g = 0; g < grouping.size(); ++g) {
    last_rows.clear();
    for (const Index row : grouping[g]) {
      if (is_tied && is_tied[row] && !last_rows.empty()) last_rows.pop_back();
      last_rows.push_back(row);
      if (lag < std::ssize(last_rows)) lagged[row] = last_rows.end()[-1 - lag];
    }
  }
  return lagged;
}

}  // namespace ridgekit
