#pragma once

#include <ctime>

namespace baton::http {

/// Lets connections sleep between requests, and wakes them all at the end.
class IdleWait {
 public:
  IdleWait();
  ~IdleWait();
  IdleWait(const IdleWait&) = delete;
  IdleWait& operator=(const IdleWait&) = delete;

  /// This thread's waits are under this object from now on, which must outlive them.
  void adopt_thread() const;
  /// Ends every wait, and those to come.
  void end_all();

  /// Returns 0 once the socket has something to read. After `seconds` or `end_all` that is its end,
  /// since it has been shut down.
  static int wait(int socket, std::time_t seconds);

 private:
  /// A pipe, whose reading end becomes ready when the other is closed.
  int ended_ = -1;
  int ender_ = -1;
};

}  // namespace baton::http
