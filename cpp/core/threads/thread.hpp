// A thread with room on its stack for the searches, which recurse once for each term that they
// settle. std::thread cannot ask for that, and gets only 512 KB on macOS and 128 KB with musl.
#pragma once

#if defined(_WIN32)

#include <thread>

namespace hatmatrix {

using Thread = std::thread;  // it gets as much as the program's first: 2 MB or more in Python

}  // namespace hatmatrix

#else

#include <pthread.h>

#include <functional>
#include <memory>
#include <system_error>
#include <utility>

namespace hatmatrix {

class Thread {
 public:
  // Starts `work`, which must not throw, or throws std::system_error. The owner must join it.
  explicit Thread(std::function<void()> work) : work_(std::make_unique<Work>(std::move(work))) {
    constexpr std::size_t kStackBytes = std::size_t{8} << 20;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, kStackBytes);
    const int error = pthread_create(&handle_, &attributes, run, work_.get());
    pthread_attr_destroy(&attributes);
    if (error != 0) throw std::system_error(error, std::generic_category());
  }

  void join() const { pthread_join(handle_, nullptr); }

 private:
  using Work = std::function<void()>;

  static void* run(void* work) {
    (*static_cast<Work*>(work))();
    return nullptr;
  }

  std::unique_ptr<Work> work_;  // on the heap, so that it stays in place when the Thread moves
  pthread_t handle_{};
};

}  // namespace hatmatrix

#endif
