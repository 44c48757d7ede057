/**
 * Admission control: holds callers to what a dependency can take, and tells the rest why and when
 * to come back. Start with {@link io.tidegate.Gate}.
 */
package io.tidegate;
