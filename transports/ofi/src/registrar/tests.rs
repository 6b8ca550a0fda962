//! Registration on described providers, whose modes are those in libfabric's sources.

use super::*;
use crate::info::MR_MODE;
use std::cell::RefCell;
use std::mem::zeroed;

const EFA: c_int = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
const CXI: c_int = FI_MR_ENDPOINT | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
const CXI_WITH_OUR_KEYS: c_int = FI_MR_ENDPOINT | FI_MR_ALLOCATED;

const PROVIDERS_KEY: u64 = 0xabc_0000_0000;

/// Never followed.
const ENDPOINT: *mut fid = std::ptr::dangling_mut();

thread_local! {
    static MODE: Cell<c_int> = const { Cell::new(0) };
    static CALLS: RefCell<Vec<&'static str>> = const { RefCell::new(Vec::new()) };
}

#[repr(C)]
struct FakeRegion {
    region: fid_mr,
    calls: fi_ops,
    /// The key, which cxi gives out only once the region is enabled.
    key: u64,
}

fn note(call: &'static str) -> c_int {
    CALLS.with_borrow_mut(|calls| calls.push(call));
    0
}

unsafe extern "C" fn register(
    _: *mut fid,
    _: *const c_void,
    _: usize,
    _: u64,
    _: u64,
    asked: u64,
    _: u64,
    out: *mut *mut fid_mr,
    _: *mut c_void,
) -> c_int {
    let key = if MODE.get() & FI_MR_PROV_KEY == 0 { asked } else { PROVIDERS_KEY };
    // SAFETY: zeros are null pointers, and `out` has room for a pointer.
    unsafe {
        let calls =
            fi_ops { close: Some(close), bind: Some(bind), control: Some(control), ..zeroed() };
        let fake = Box::into_raw(Box::new(FakeRegion { region: zeroed(), calls, key }));
        (*fake).region.fid.ops = &raw mut (*fake).calls;
        (*fake).region.key = if MODE.get() & FI_MR_ENDPOINT == 0 { key } else { u64::MAX };
        *out = fake.cast();
    }
    note("register")
}

unsafe extern "C" fn bind(_: *mut fid, to: *mut fid, flags: u64) -> c_int {
    if (to, flags) == (ENDPOINT, 0) { note("bind") } else { -FI_EIO }
}

unsafe extern "C" fn control(region: *mut fid, command: c_int, _: *mut c_void) -> c_int {
    let fake = region.cast::<FakeRegion>();
    // SAFETY: `register` made the region.
    unsafe { (*fake).region.key = (*fake).key };
    if command == FI_ENABLE { note("enable") } else { -FI_EIO }
}

unsafe extern "C" fn close(region: *mut fid) -> c_int {
    // SAFETY: `register` made the region.
    drop(unsafe { Box::from_raw(region.cast::<FakeRegion>()) });
    note("close")
}

/// Registers a buffer, closes the endpoint, and then drops the registration. Returns the calls, how a
/// peer names the buffer's byte 5, and the buffer's address.
fn life_of_a_registration(mr_mode: c_int, mr_key_size: usize) -> (String, Remote, u64) {
    assert_eq!(mr_mode & !MR_MODE, 0, "libfabric would not offer this provider");
    MODE.set(mr_mode);
    let mut buffer = [0_u8; 8];
    let start = NonNull::from(&mut buffer).cast::<u8>();
    // SAFETY: zeros are null pointers, and the domain and the buffer outlive their users.
    let remote = unsafe {
        let mut calls = fi_ops_mr { reg: Some(register), ..zeroed() };
        let mut domain = fid_domain { mr: &mut calls, ..zeroed() };
        let attributes = fi_domain_attr { mr_mode, mr_key_size, ..zeroed() };
        let mut registrar = Registrar::new(&mut domain, ENDPOINT, &attributes).unwrap();
        let registration = registrar.register(start, 8, FI_REMOTE_WRITE).unwrap();
        drop(registrar);
        note("(endpoint closes)");
        registration.remote(start.add(5))
    };
    (CALLS.take().join(" "), remote, start.addr().get() as u64)
}

#[test]
fn efa_gets_virtual_addresses_and_its_own_keys() {
    let (calls, remote, start) = life_of_a_registration(EFA, 4);
    assert_eq!(calls, "register (endpoint closes) close");
    assert_eq!(remote, Remote { address: start + 5, key: PROVIDERS_KEY });
}

#[test]
fn cxi_gets_offsets_and_regions_that_are_bound_and_close_before_the_endpoint() {
    let (calls, remote, _) = life_of_a_registration(CXI, 8);
    assert_eq!(calls, "register bind enable close (endpoint closes)");
    assert_eq!(remote, Remote { address: 5, key: PROVIDERS_KEY });
}

#[test]
fn our_keys_fit_the_provider_and_differ_between_endpoints() {
    let keys = [(); 4].map(|()| life_of_a_registration(CXI_WITH_OUR_KEYS, 4).1.key);
    assert!(keys.iter().all(|&key| key < u32::MAX.into()) && keys != [keys[0]; 4], "{keys:?}");
}
