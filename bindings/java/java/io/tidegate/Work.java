package io.tidegate;

/**
 * What a fan-out does with an item.
 *
 * @param <T> the item's type
 * @param <R> the result's type
 */
@FunctionalInterface
public interface Work<T, R> {
    /**
     * Does the work.
     *
     * @param item the item
     * @return the result
     * @throws Exception which is reported as the item's failure
     */
    R apply(T item) throws Exception;
}
