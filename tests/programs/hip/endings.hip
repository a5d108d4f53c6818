// Cases that end their process, or its device. Each is run by itself.
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "fixtures.h"

static void use_device() {
  Buffer<uint32_t> value(1);
  LAUNCH(advance<<<1, 1>>>(value.data, 7));
  EACH(value.read(), 7);
}

// Ends the main thread, and has another do `rest` after that.
template <class F> static void after_main(F rest) {
  std::thread([rest, main = pthread_self()] {
    pthread_join(main, nullptr);
    rest();
  }).detach();
  pthread_exit(nullptr);
}

CASE(main_is_the_last_thread) {
  use_device();
  atexit([] { puts("ok at exit"); });
  pthread_exit(nullptr);
}

// A thread that blocks every signal is still the application's.
CASE(first_use_after_main) {
  after_main([] {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    use_device();
    usleep(200'000);
    puts("ok in the last thread");
  });
}

CASE(thread_of_a_callback_outlives_main) {
  auto start = [](void *) { std::thread([] { usleep(200'000), puts("ok in the last thread"); }).detach(); };
  HIP(hipLaunchHostFunc(nullptr, start, nullptr));
  HIP(hipDeviceSynchronize());
  pthread_exit(nullptr);
}

CASE(sigterm_in_an_exit_handler) {
  use_device();
  atexit([] { kill(getpid(), SIGTERM), pause(); });
  pthread_exit(nullptr);
}

CASE(fault_in_a_branch) {
  Buffer<uint32_t> value(1);
  Stream stream, side;
  Event fork, join, end;
  hipGraph_t graph;
  hipGraphExec_t exec;
  HIP(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  HIP(hipEventRecord(fork, stream));
  HIP(hipStreamWaitEvent(side, fork, 0));
  LAUNCH(advance<<<1, 1, 0, stream>>>(value.data, 1));
  LAUNCH(advance<<<1, 1, 0, side>>>(nullptr, 1));
  HIP(hipEventRecord(join, side));
  HIP(hipStreamWaitEvent(stream, join, 0));
  HIP(hipStreamEndCapture(stream, &graph));
  HIP(hipGraphInstantiateWithFlags(&exec, graph, 0));
  HIP(hipGraphLaunch(exec, stream));
  EXPECT(hipErrorIllegalAddress, hipStreamSynchronize(stream));
  EXPECT(hipErrorIllegalAddress, hipStreamQuery(stream));
  HIP(hipDeviceReset());
  use_device();
}

int main(int argc, char **argv) { return run_cases(argc, argv); }
