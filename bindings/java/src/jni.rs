//! The few JNI functions that the native methods need.

use std::panic::{AssertUnwindSafe, catch_unwind};

use jni_sys::{JNIEnv, jsize, jstring};

/// The calling thread's JNI environment. Only the JVM makes one, as a native method's argument.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub(crate) struct Env(*mut JNIEnv);

/// A Java `String` or `null`, which is valid until the native method returns.
#[repr(transparent)]
#[derive(Default)]
pub(crate) struct JavaString(jstring);

impl Env {
    pub fn read(self, string: JavaString) -> Option<String> {
        if string.0.is_null() {
            return None;
        }
        // SAFETY: both pointers are the JVM's, and the buffer is as long as the string.
        unsafe {
            let length = ((**self.0).v1_2.GetStringLength)(self.0, string.0);
            let mut units = vec![0; length as usize];
            ((**self.0).v1_2.GetStringRegion)(self.0, string.0, 0, length, units.as_mut_ptr());
            Some(String::from_utf16_lossy(&units))
        }
    }

    pub fn string(self, text: &str) -> JavaString {
        let units: Vec<u16> = text.encode_utf16().take(jsize::MAX as usize).collect();
        let length = units.len() as jsize;
        // SAFETY: the environment is the JVM's, and the buffer holds `length` units.
        JavaString(unsafe { ((**self.0).v1_2.NewString)(self.0, units.as_ptr(), length) })
    }

    /// Runs a native method's body. A panic becomes an `IllegalStateException`.
    pub fn catch<T: Default>(self, body: impl FnOnce() -> T) -> T {
        catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|_| {
            let message = c"Tidegate's native library panicked: see standard error";
            // SAFETY: the environment is the JVM's, and nothing is thrown over a pending exception.
            unsafe {
                let jni = &(**self.0).v1_2;
                if !(jni.ExceptionCheck)(self.0) {
                    let class =
                        (jni.FindClass)(self.0, c"java/lang/IllegalStateException".as_ptr());
                    if !class.is_null() {
                        (jni.ThrowNew)(self.0, class, message.as_ptr());
                    }
                }
            }
            T::default()
        })
    }
}

/// Defines static native methods of `io.tidegate.Native`, none of which lets a panic out.
macro_rules! natives {
    ($(
        $(#[$doc:meta])*
        fn $name:ident($env:ident $(, $argument:ident: $type:ty)* $(,)?) $(-> $output:ty)? $body:block
    )+) => {$(
        $(#[$doc])*
        #[allow(non_snake_case)]
        #[unsafe(export_name = concat!("Java_io_tidegate_Native_", stringify!($name)))]
        extern "system" fn $name(
            $env: $crate::jni::Env,
            _class: jni_sys::jclass,
            $($argument: $type),*
        ) $(-> $output)? {
            $env.catch(|| $body)
        }
    )+};
}
pub(crate) use natives;
