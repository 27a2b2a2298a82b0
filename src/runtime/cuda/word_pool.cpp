#include "runtime/cuda/word_pool.hpp"

#include <atomic>

#include "runtime/cuda/scopes.hpp"

namespace opgraft::runtime::cuda {

class WordPool::Loan final : public SharedWord {
 public:
  Loan(WordPool& pool, Word word) : pool_(pool), word_(word) { *word.host = 0; }
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan() override {
    const std::scoped_lock lock(pool_.mutex_);
    pool_.free_.push_back(word_);
  }

  [[nodiscard]] void* device_address() const override { return word_.device; }

  std::uint32_t take() override {
    const std::atomic_ref<std::uint32_t> word(*word_.host);
    return word.load(std::memory_order_relaxed) == 0 ? 0 : word.exchange(0, std::memory_order_relaxed);
  }

 private:
  WordPool& pool_;
  Word word_;
};

std::unique_ptr<SharedWord> WordPool::take() {
  const std::scoped_lock lock(mutex_);
  if (free_.empty()) add_page();
  auto loan = std::make_unique<Loan>(*this, free_.back());
  free_.pop_back();
  return loan;
}

void WordPool::add_page() {
  constexpr std::size_t kWordsInPage = 1024;
  const Driver& api = driver();
  const SetUpScope scope(api, context_);
  void* host = nullptr;
  Address device = nullptr;
  api.check(api.allocate_host(&host, kWordsInPage * sizeof(std::uint32_t), kHostMemoryMapped),
            "allocate a status word");
  api.check(api.map_host(&device, host, 0), "map a status word");
  free_.reserve(free_.capacity() + kWordsInPage);  // so that giving back cannot fail
  for (std::size_t index = 0; index < kWordsInPage; ++index) {
    free_.push_back({static_cast<std::uint32_t*>(host) + index, static_cast<std::uint32_t*>(device) + index});
  }
}

}  // namespace opgraft::runtime::cuda
