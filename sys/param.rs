// SPDX-License-Identifier: GPL-2.0

//! Module parameters that `module!` lacks: an IP address and, on some kernels, a flag.
//!
//! C header: [`include/linux/moduleparam.h`](srctree/include/linux/moduleparam.h)

use super::bindings;
use core::net::IpAddr;
use kernel::{
    module_param::KernelParam,
    prelude::*,
    sync::SetOnce,
    types::Opaque, //
};

/// The value of an [`address_param!`](crate::address_param).
pub struct AddressParam(SetOnce<IpAddr>);

impl AddressParam {
    #[doc(hidden)]
    #[allow(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self(SetOnce::new())
    }

    /// Returns the address, if one was given. Any context.
    pub fn value(&self) -> Option<IpAddr> {
        self.0.copy()
    }

    /// Returns the `struct kernel_param`, for a parameter that sysfs does not show.
    #[doc(hidden)]
    pub const fn describe(&'static self, name: &'static str) -> KernelParam {
        let value = core::ptr::from_ref(self).cast_mut();
        describe(name, &OPERATIONS.0, value.cast())
    }
}

/// The value of a [`flag_param!`](crate::flag_param).
pub struct FlagParam(Opaque<bool>);

// SAFETY: It is written only while its module loads, before any of the module's code runs.
unsafe impl Sync for FlagParam {}

impl FlagParam {
    #[doc(hidden)]
    #[allow(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self(Opaque::new(false))
    }

    /// Tells whether the flag was set. Any context.
    pub fn value(&self) -> bool {
        // SAFETY: It is initialised, and no longer written.
        unsafe { *self.0.get() }
    }

    /// Returns the `struct kernel_param`, for a parameter that sysfs does not show.
    #[doc(hidden)]
    pub const fn describe(&'static self, name: &'static str) -> KernelParam {
        describe(
            name,
            &raw const bindings::param_ops_bool,
            self.0.get().cast(),
        )
    }
}

const fn describe(
    name: &'static str,
    ops: *const bindings::kernel_param_ops,
    arg: *mut c_void,
) -> KernelParam {
    KernelParam::new(bindings::kernel_param {
        name: name.as_ptr(),
        // Only sysfs needs the module.
        mod_: core::ptr::null_mut(),
        ops,
        perm: 0,
        level: -1,
        flags: 0,
        __bindgen_anon_1: bindings::kernel_param__bindgen_ty_1 { arg },
    })
}

fn parse(text: &str) -> Option<IpAddr> {
    let text = text.trim();
    let bare = text.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
    bare.unwrap_or(text).parse().ok()
}

/// # Safety
///
/// `text` is null or a C string, and `param` came from [`AddressParam::describe`].
unsafe extern "C" fn set(text: *const c_char, param: *const bindings::kernel_param) -> c_int {
    // SAFETY: The caller passes a C string, unless it is null.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_char_ptr(text) });
    // SAFETY: `describe` set this member.
    let value = unsafe { (*param).__bindgen_anon_1.arg };
    // SAFETY: It points to a static of that type.
    let value = unsafe { &*value.cast::<AddressParam>() };
    match text.and_then(|text| parse(text.to_str().ok()?)) {
        Some(address) if value.0.populate(address) => 0,
        Some(_) => EEXIST.to_errno(),
        None => EINVAL.to_errno(),
    }
}

struct Operations(bindings::kernel_param_ops);

static OPERATIONS: Operations = Operations(bindings::kernel_param_ops {
    flags: 0,
    set: Some(set),
    get: None,
    free: None,
});

/// Declares a module parameter that takes an IPv4 or IPv6 address, as a static [`AddressParam`].
///
/// An IPv6 address may stand in brackets. Anything else fails the loading with `EINVAL`.
///
/// [`AddressParam`]: crate::AddressParam
///
/// # Examples
///
/// ```
/// rdma_cm_rs::address_param!(SERVER = "address", "Address of the server");
///
/// let server = SERVER.value().ok_or(EINVAL)?;
/// # Ok::<(), Error>(())
/// ```
#[macro_export]
macro_rules! address_param {
    ($static:ident = $name:literal, $description:literal $(,)?) => {
        $crate::__param!($static: AddressParam = $name, "address", $description);
    };
}

/// Declares a module parameter that is off unless given, as a static [`FlagParam`].
///
/// It takes what a `bool` parameter of C's does: its bare name, `1`, `y`, `off` and so on.
///
/// [`FlagParam`]: crate::FlagParam
///
/// # Examples
///
/// ```
/// rdma_cm_rs::flag_param!(VERBOSE = "verbose", "Log each connection");
///
/// if VERBOSE.value() {
///     pr_info!("connected\n");
/// }
/// ```
#[macro_export]
macro_rules! flag_param {
    ($static:ident = $name:literal, $description:literal $(,)?) => {
        $crate::__param!($static: FlagParam = $name, "bool", $description);
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __param {
    ($static:ident: $type:ident = $name:literal, $kind:literal, $description:literal) => {
        static $static: $crate::$type = $crate::$type::new();

        const _: () = {
            #[link_section = "__param"]
            #[used(compiler)]
            static __PARAM: ::kernel::module_param::KernelParam =
                $crate::$type::describe(&$static, ::core::concat!($name, "\0"));

            const __TEXT: &[u8] = ::core::concat!(
                "parmtype=",
                $name,
                ":",
                $kind,
                "\0parm=",
                $name,
                ":",
                $description,
                "\0"
            )
            .as_bytes();

            #[link_section = ".modinfo"]
            #[used(compiler)]
            static __INFO: [u8; __TEXT.len()] = *__TEXT.first_chunk().unwrap();
        };
    };
}
