//! The native methods of `io.tidegate.Native`. None of them waits for a gate: Java does the waiting.
//!
//! Java holds gates, permits, waiters and texts as *handles*, which are addresses of boxes. Its
//! classes see to it that a handle is freed once, is not used afterwards and, unless it is a gate's,
//! is used by one thread at a time. Every `unsafe` block that takes a handle relies on that.

#![allow(unsafe_code, reason = "JNI passes raw pointers")]

mod call;
mod gate;
mod handle;
mod jni;
mod wake;
mod warnings;
