package io.tidegate;

import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.AbstractExecutorService;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.RunnableFuture;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;

/** Has each task admitted on the thread that submits it, and then starts a virtual thread for it. */
final class GatedExecutor extends AbstractExecutorService {
    private final Request request;
    private final ExecutorService threads = Executors.newVirtualThreadPerTaskExecutor();
    /** The submitters that are in the gate's queue, which a shutdown sends away. */
    private final Set<Thread> waiting = ConcurrentHashMap.newKeySet();

    GatedExecutor(Request request) {
        this.request = request;
    }

    @Override
    public void execute(Runnable task) {
        Objects.requireNonNull(task, "task");
        var hold = admit();
        try {
            hold.nestInCurrent();
            if (task instanceof GatedFuture<?> future) {
                future.hold = hold;
            }
            threads.execute(() -> run(task, hold));
        } catch (RuntimeException | Error notStarted) {
            hold.release(null);
            throw notStarted;
        }
    }

    private Hold admit() {
        if (isShutdown()) {
            throw new RejectedExecutionException("the executor has been shut down");
        }
        long turn = request.join(Native.WAIT);
        if (!Waiting.isWaiter(turn)) {
            return Waiting.admitted(turn);
        }
        var submitter = Thread.currentThread();
        waiting.add(submitter);
        try {
            return Waiting.await(turn, this::isShutdown);
        } catch (InterruptedException interrupted) {
            submitter.interrupt();
            throw new RejectedExecutionException("interrupted while waiting at the gate", interrupted);
        } finally {
            waiting.remove(submitter);
        }
    }

    private static void run(Runnable task, Hold hold) {
        var signal = Signal.FAILED;
        try {
            hold.makeCurrent();
            task.run();
            signal = task instanceof Future<?> future && future.isCancelled() ? null : Signal.SUCCESS;
        } finally {
            hold.release(signal);
        }
    }

    @Override
    protected <T> RunnableFuture<T> newTaskFor(Callable<T> task) {
        return new GatedFuture<>(task);
    }

    @Override
    protected <T> RunnableFuture<T> newTaskFor(Runnable task, T value) {
        return new GatedFuture<>(Executors.callable(task, value));
    }

    @Override
    public void shutdown() {
        threads.shutdown();
        waiting.forEach(LockSupport::unpark);
    }

    @Override
    public List<Runnable> shutdownNow() {
        shutdown();
        return threads.shutdownNow();
    }

    @Override
    public boolean isShutdown() {
        return threads.isShutdown();
    }

    @Override
    public boolean isTerminated() {
        return threads.isTerminated();
    }

    @Override
    public boolean awaitTermination(long timeout, TimeUnit unit) throws InterruptedException {
        return threads.awaitTermination(timeout, unit);
    }

    /** Gives its slot back just before it completes, so whoever has its result finds the slot free. */
    private static final class GatedFuture<T> extends FutureTask<T> {
        /** Null if it was submitted inside another task, as {@code invokeAny} does. */
        Hold hold;

        GatedFuture(Callable<T> task) {
            super(task);
        }

        @Override
        protected void set(T value) {
            release(Signal.SUCCESS);
            super.set(value);
        }

        @Override
        protected void setException(Throwable error) {
            release(Signal.FAILED);
            super.setException(error);
        }

        private void release(Signal signal) {
            if (hold != null) {
                hold.release(isCancelled() ? null : signal);
            }
        }

        @Override
        protected void done() {
            if (isCancelled() && hold != null) {
                hold.abandon();
            }
        }
    }
}
