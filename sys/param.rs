// SPDX-License-Identifier: GPL-2.0

//! Module parameters that `module!` lacks: an IP address, and a flag and a number that sysfs shows.
//!
//! C header: [`include/linux/moduleparam.h`](srctree/include/linux/moduleparam.h)

use super::bindings;
use core::net::IpAddr;
use kernel::{
    error::{
        from_result,
        to_result, //
    },
    module_param::KernelParam,
    prelude::*,
    sync::atomic::{
        Atomic,
        Relaxed, //
    },
    types::Opaque, //
};

/// The value of an [`address_param!`](crate::address_param).
pub struct AddressParam(Opaque<Option<IpAddr>>);

// SAFETY: It is written only while its module loads, before any of the module's code runs.
unsafe impl Sync for AddressParam {}

impl AddressParam {
    #[doc(hidden)]
    #[allow(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self(Opaque::new(None))
    }

    /// Returns the address, if one was given. Any context.
    pub fn value(&self) -> Option<IpAddr> {
        // SAFETY: It is initialised, and no longer written.
        unsafe { *self.0.get() }
    }

    /// Returns the `struct kernel_param`, for a parameter that sysfs does not show.
    #[doc(hidden)]
    pub const fn describe(&'static self, name: &'static str) -> KernelParam {
        describe(name, &ADDRESS_OPERATIONS.0, 0, self.0.get().cast())
    }
}

/// The value of a [`flag_param!`](crate::flag_param).
pub struct FlagParam(Opaque<bool>);

// SAFETY: It is written only while its module loads, before any of the module's code runs.
unsafe impl Sync for FlagParam {}

impl FlagParam {
    #[doc(hidden)]
    pub const fn new(default: bool) -> Self {
        Self(Opaque::new(default))
    }

    /// Tells whether the flag is on. Any context.
    pub fn value(&self) -> bool {
        // SAFETY: It is initialised, and no longer written.
        unsafe { *self.0.get() }
    }

    /// Returns the `struct kernel_param`, for a parameter that sysfs cannot change.
    #[doc(hidden)]
    pub const fn describe(&'static self, name: &'static str) -> KernelParam {
        let operations = &raw const bindings::param_ops_bool;
        describe(name, operations, 0o444, self.0.get().cast())
    }
}

/// The value of a [`number_param!`](crate::number_param).
#[repr(C)]
pub struct NumberParam {
    /// `param_get_uint` needs it first.
    value: Atomic<u32>,
    least: u32,
}

impl NumberParam {
    #[doc(hidden)]
    pub const fn new(default: u32, least: u32) -> Self {
        let value = Atomic::new(default);
        Self { value, least }
    }

    /// Returns the present value. Any context.
    pub fn value(&self) -> u32 {
        self.value.load(Relaxed)
    }

    /// Returns the `struct kernel_param`, for a parameter that root can change in sysfs.
    #[doc(hidden)]
    pub const fn describe(&'static self, name: &'static str) -> KernelParam {
        let value = core::ptr::from_ref(self).cast_mut();
        describe(name, &NUMBER_OPERATIONS.0, 0o644, value.cast())
    }
}

const fn describe(
    name: &'static str,
    ops: *const bindings::kernel_param_ops,
    perm: u16,
    arg: *mut c_void,
) -> KernelParam {
    KernelParam::new(bindings::kernel_param {
        name: name.as_ptr(),
        // It only names the lock to take while the module loads, before sysfs shows the parameter.
        mod_: core::ptr::null_mut(),
        ops,
        perm,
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
unsafe extern "C" fn set_address(
    text: *const c_char,
    param: *const bindings::kernel_param,
) -> c_int {
    // SAFETY: The caller passes a C string, unless it is null.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_char_ptr(text) });
    // SAFETY: `describe` set this member.
    let value = unsafe { (*param).__bindgen_anon_1.arg };
    let Some(address) = text.and_then(|text| parse(text.to_str().ok()?)) else {
        return EINVAL.to_errno();
    };
    // SAFETY: It points into a static of that type. sysfs does not show the parameter, so its module is
    // still loading, and nothing reads it.
    unsafe { value.cast::<Option<IpAddr>>().write(Some(address)) };
    0
}

/// # Safety
///
/// `text` is a C string, and `param` came from [`NumberParam::describe`].
unsafe extern "C" fn set_number(
    text: *const c_char,
    param: *const bindings::kernel_param,
) -> c_int {
    // SAFETY: `describe` set this member.
    let this = unsafe { (*param).__bindgen_anon_1.arg };
    // SAFETY: It points to a static of that type.
    let this = unsafe { &*this.cast::<NumberParam>() };
    from_result(|| {
        let mut value = 0;
        // SAFETY: The caller passes a C string.
        to_result(unsafe { bindings::kstrtouint(text, 0, &mut value) })?;
        if value < this.least {
            // SAFETY: The kernel has found the parameter by this C string.
            let name = unsafe { CStr::from_char_ptr((*param).name) };
            pr_err!("{name} must be at least {}\n", this.least);
            return Err(EINVAL);
        }
        this.value.store(value, Relaxed);
        Ok(0)
    })
}

struct Operations(bindings::kernel_param_ops);

static ADDRESS_OPERATIONS: Operations = Operations(bindings::kernel_param_ops {
    flags: 0,
    set: Some(set_address),
    get: None,
    free: None,
});

/// Without `KERNEL_PARAM_OPS_FL_NOARG`, the kernel gives `set` no null. It holds one lock for both calls.
static NUMBER_OPERATIONS: Operations = Operations(bindings::kernel_param_ops {
    flags: 0,
    set: Some(set_number),
    get: Some(bindings::param_get_uint),
    free: None,
});

/// Declares a module parameter that takes an IPv4 or IPv6 address, as a static [`AddressParam`].
///
/// An IPv6 address may stand in brackets. Anything else fails the loading with `EINVAL`. If the
/// parameter is given twice, the last value holds, as in C.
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
        $crate::__param!($static: AddressParam() = $name, "address", $description);
    };
}

/// Declares a module parameter that is on or off, as a static [`FlagParam`]. sysfs shows it.
///
/// It takes what a `bool` parameter of C's does: its bare name, `1`, `y`, `off` and so on. It is off by
/// default, unless `default: true` follows the description.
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
        $crate::flag_param!($static = $name, $description, default: false);
    };
    ($static:ident = $name:literal, $description:literal, default: $default:expr $(,)?) => {
        $crate::__param!($static: FlagParam($default) = $name, "bool", $description);
    };
}

/// Declares a `u32` module parameter that root can change in sysfs, as a static [`NumberParam`].
///
/// A value below `least` is refused with `EINVAL`, and the log says so. C: `module_param_cb`.
///
/// [`NumberParam`]: crate::NumberParam
///
/// # Examples
///
/// ```
/// rdma_cm_rs::number_param!(DEPTH = "depth", "Depth of new queues", default: 128, least: 2);
///
/// pr_info!("the next queue gets {} entries\n", DEPTH.value());
/// ```
#[macro_export]
macro_rules! number_param {
    ($static:ident = $name:literal, $description:literal, default: $default:expr, least: $least:expr $(,)?) => {
        $crate::__param!($static: NumberParam($default, $least) = $name, "uint", $description);
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __param {
    ($static:ident: $type:ident($($argument:expr),*) = $name:literal, $kind:literal, $description:literal) => {
        static $static: $crate::$type = $crate::$type::new($($argument),*);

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
