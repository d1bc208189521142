// SPDX-License-Identifier: GPL-2.0

//! A module parameter that is an IP address. `module!` offers only numbers.
//!
//! C header: [`include/linux/moduleparam.h`](srctree/include/linux/moduleparam.h)

use super::bindings;
use core::net::{
    IpAddr,
    Ipv4Addr, //
};
use kernel::{
    module_param::KernelParam,
    prelude::*,
    sync::SetOnce, //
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
        KernelParam::new(bindings::kernel_param {
            name: name.as_ptr(),
            // Only sysfs needs the module.
            mod_: core::ptr::null_mut(),
            ops: &OPERATIONS.0,
            perm: 0,
            level: -1,
            flags: 0,
            __bindgen_anon_1: bindings::kernel_param__bindgen_ty_1 {
                arg: core::ptr::from_ref(self).cast_mut().cast(),
            },
        })
    }
}

fn parse(text: &str) -> Option<IpAddr> {
    let text = text.trim();
    if let Some(digits) = text.strip_prefix("0x") {
        return Some(Ipv4Addr::from(u32::from_str_radix(digits, 16).ok()?).into());
    }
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
/// An IPv6 address may stand in brackets, and an IPv4 one may be a number such as `0xc0000201`.
/// Anything else fails the loading with `EINVAL`.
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
        static $static: $crate::AddressParam = $crate::AddressParam::new();

        const _: () = {
            #[link_section = "__param"]
            #[used(compiler)]
            static PARAM: ::kernel::module_param::KernelParam =
                $crate::AddressParam::describe(&$static, ::core::concat!($name, "\0"));

            const TEXT: &[u8] = ::core::concat!(
                "parmtype=",
                $name,
                ":address\0parm=",
                $name,
                ":",
                $description,
                "\0"
            )
            .as_bytes();

            #[link_section = ".modinfo"]
            #[used(compiler)]
            static INFO: [u8; TEXT.len()] = *TEXT.first_chunk().unwrap();
        };
    };
}
