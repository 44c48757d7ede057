package io.tidegate;

import java.util.List;
import java.util.Optional;

/**
 * What became of a fan-out's items. Each is in one list, and each list is in the items' order.
 *
 * @param <T> the items' type
 * @param <R> the results' type
 * @param done the items whose work returned
 * @param failed the items whose work threw, or was still running at the end
 * @param deferred the items that never ran, and can be sent again
 */
public record Report<T, R>(List<Done<T, R>> done, List<Failed<T>> failed, List<Deferred<T>> deferred) {
    /**
     * An item whose work returned.
     *
     * @param <T> the item's type
     * @param <R> the result's type
     * @param item the item
     * @param value what the work returned
     */
    public record Done<T, R>(T item, R value) {}

    /**
     * An item whose work began and gave no result.
     *
     * @param <T> the item's type
     * @param item the item
     * @param error what the work threw, or a {@code TimeoutException} if it was still running
     */
    public record Failed<T>(T item, Throwable error) {}

    /**
     * An item that never ran.
     *
     * @param <T> the item's type
     * @param item the item
     * @param rejection the gate's refusal, or nothing if the time was up before the item's turn to ask
     */
    public record Deferred<T>(T item, Optional<RejectedException> rejection) {}
}
