#include "base/large_stack.h"

#include <pthread.h>

#include <future>
#include <utility>

#include "base/fail.h"
#include "base/types.h"

namespace baton {

void run_on_large_stack(std::size_t bytes, std::function<void()> work) {
  using Task = std::packaged_task<void()>;
  Task task(std::move(work));
  const auto run = [](void* argument) -> void* {
    (*static_cast<Task*>(argument))();
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_t thread{};
  const bool started = pthread_attr_setstacksize(&attributes, round_up(bytes, 1 << 20)) == 0 &&
                       pthread_create(&thread, &attributes, run, &task) == 0;
  pthread_attr_destroy(&attributes);
  if (!started) fail(ErrorKind::kUnavailable, "there is no memory for a thread");
  pthread_join(thread, nullptr);
  task.get_future().get();
}

}  // namespace baton
