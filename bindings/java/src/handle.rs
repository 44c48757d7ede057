//! Boxes that Java holds by address.

use std::ptr;

use crate::jni::{JavaString, natives};

/// The address of a box, or zero for none. Its low bits tell Java what a call's answer is.
#[repr(transparent)]
#[derive(Clone, Copy, Default)]
pub(crate) struct Handle(i64);

/// The same numbers are in `Native.java`.
#[derive(Clone, Copy)]
pub(crate) enum Tag {
    /// What was asked for: a gate or a permit.
    Value = 0,
    Waiter = 1,
    /// A text that says why not.
    Refusal = 2,
}

const TAG_BITS: usize = 3;

impl Handle {
    pub fn new<T>(tag: Tag, value: T) -> Self {
        const { assert!(align_of::<T>() > TAG_BITS) };
        Self((Box::into_raw(Box::new(value)).expose_provenance() | tag as usize) as i64)
    }

    pub fn refusal(text: String) -> Self {
        Self::new(Tag::Refusal, text)
    }

    /// Null for the handle zero.
    pub fn pointer<T>(self) -> *mut T {
        ptr::with_exposed_provenance_mut(self.0 as usize & !TAG_BITS)
    }

    /// # Safety
    ///
    /// It was made from a `T`, and is not used again.
    pub unsafe fn take<T>(self) -> T {
        // SAFETY: the caller's promise.
        *unsafe { Box::from_raw(self.pointer()) }
    }
}

natives! {
    fn takeRefusal(env, refusal: Handle) -> JavaString {
        // SAFETY: Java passes a refusal's handle, once.
        env.string(&unsafe { refusal.take::<String>() })
    }
}
