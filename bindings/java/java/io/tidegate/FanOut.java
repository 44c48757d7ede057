package io.tidegate;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.TimeoutException;

/** One fan-out. Its caller's thread has each item admitted, so only one of them is in the queue. */
final class FanOut<T, R> {
    private final Request request;
    private final Work<? super T, ? extends R> work;
    private final long start = System.nanoTime();
    private final long timeout;
    private final List<Call> calls = new ArrayList<>();
    private final List<Report.Deferred<T>> deferred = new ArrayList<>();

    FanOut(Request request, Work<? super T, ? extends R> work, Duration timeout) {
        this.request = request;
        this.work = work;
        this.timeout = Native.nanos(timeout);
    }

    Report<T, R> run(Iterable<? extends T> items) throws InterruptedException {
        try {
            for (T item : items) {
                offer(item);
            }
            for (var call : calls) {
                var thread = call.thread;
                if (thread != null) {
                    thread.join(Duration.ofNanos(timeLeft()));
                }
            }
            return report();
        } finally {
            calls.forEach(Call::abandonIfRunning);
        }
    }

    private long timeLeft() {
        return timeout - (System.nanoTime() - start);
    }

    private void offer(T item) throws InterruptedException {
        long left = timeLeft();
        if (left <= 0) {
            deferred.add(new Report.Deferred<>(item, Optional.empty()));
            return;
        }
        Hold hold;
        try {
            hold = request.within(left).admit(Native.PATIENT);
        } catch (RejectedException rejection) {
            deferred.add(new Report.Deferred<>(item, Optional.of(rejection)));
            return;
        }
        try {
            hold.nestInCurrent();
            var call = new Call(item, hold);
            calls.add(call);
            call.thread.start();
        } catch (RuntimeException | Error notStarted) {
            hold.release(null);
            throw notStarted;
        }
    }

    private Report<T, R> report() {
        var done = new ArrayList<Report.Done<T, R>>();
        var failed = new ArrayList<Report.Failed<T>>();
        for (var call : calls) {
            if (call.thread != null) {
                var error = new TimeoutException("it was still running when the fan-out's time was up");
                failed.add(new Report.Failed<>(call.item, error));
            } else if (call.error != null) {
                failed.add(new Report.Failed<>(call.item, call.error));
            } else {
                done.add(new Report.Done<>(call.item, call.value));
            }
        }
        return new Report<>(List.copyOf(done), List.copyOf(failed), List.copyOf(deferred));
    }

    private final class Call implements Runnable {
        final T item;
        final Hold hold;
        /** Null once the call has ended, which publishes its value or error. */
        volatile Thread thread = Thread.ofVirtual().unstarted(this);
        R value;
        Throwable error;

        Call(T item, Hold hold) {
            this.item = item;
            this.hold = hold;
        }

        @Override
        public void run() {
            try {
                hold.makeCurrent();
                value = work.apply(item);
            } catch (Throwable thrown) {
                error = thrown;
            } finally {
                hold.release(error == null ? Signal.SUCCESS : Signal.FAILED);
                thread = null;
            }
        }

        void abandonIfRunning() {
            var running = thread;
            if (running != null && hold.abandon()) {
                running.interrupt();
            }
        }
    }
}
