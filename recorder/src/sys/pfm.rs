//! libpfm4, which knows the vendors' names for events. It is loaded on first use, if it is installed.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::{Mutex, MutexGuard, OnceLock};

use perf_event::Builder;
use perf_event::events::Raw;

const OS_PERF_EVENT: c_int = 1;
const KERNEL_AND_USER: c_int = 0x1 | 0x8;
const NOT_FOUND: c_int = -4;
const CORE_PMU: c_int = 1;
const UNCORE_PMU: c_int = 2;
const UNIT_MASK: c_int = 1;
/// Above the number of any model of PMU; version 4.13 has about 520.
const MODELS: c_int = 4096;

/// A string that the library owns and never frees.
#[repr(transparent)]
#[derive(Clone, Copy, Default)]
struct Text(*const c_char);

impl Text {
    fn get(self) -> String {
        // SAFETY: only the library sets the pointer, to a C string of its own.
        let text = (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) });
        text.unwrap_or_default().to_string_lossy().into_owned()
    }
}

// These four are the first versions of the library's structures, which a `size` of 0 asks for.
#[repr(C)]
#[derive(Default)]
struct PmuInfo {
    name: Text,
    _description: Text,
    _size: usize,
    _model: c_int,
    kind: c_int,
    _events: c_int,
    first_event: c_int,
    _counters: [c_int; 3],
    flags: u32,
}

#[repr(C)]
#[derive(Default)]
struct EventInfo {
    name: Text,
    description: Text,
    _equivalent_size_and_code: [u64; 3],
    model: c_int,
    _type_and_index: [c_int; 2],
    attributes: c_int,
    _reserved: c_int,
    flags: u32,
}

#[repr(C)]
#[derive(Default)]
struct AttributeInfo {
    name: Text,
    description: Text,
    _equivalent_size_and_code: [u64; 3],
    kind: c_int,
    _rest: [c_int; 5],
}

#[repr(C)]
#[derive(Default)]
struct Request {
    attributes: *mut c_void,
    _name_and_size: [usize; 2],
    index: c_int,
    _rest: [c_int; 3],
}

/// A vendor's event as the library encodes it.
pub struct Encoded {
    pub event: Builder<'static>,
    /// Its name, with no PMU or unit mask.
    pub name: String,
    pub core: bool,
    pub precise: bool,
}

/// The loaded library.
pub struct Pfm {
    encode: unsafe extern "C" fn(*const c_char, c_int, c_int, &mut Request) -> c_int,
    pmu_info: unsafe extern "C" fn(c_int, &mut PmuInfo) -> c_int,
    event_info: unsafe extern "C" fn(c_int, c_int, &mut EventInfo) -> c_int,
    attribute_info: unsafe extern "C" fn(c_int, c_int, c_int, &mut AttributeInfo) -> c_int,
    next_event: extern "C" fn(c_int) -> c_int,
    describe_error: extern "C" fn(c_int) -> Text,
    _library: libloading::Library,
}

impl Pfm {
    /// The library, which one thread may use at a time; `None` if it is not installed.
    pub fn get() -> Option<MutexGuard<'static, Self>> {
        static LOADED: OnceLock<Option<Mutex<Pfm>>> = OnceLock::new();
        LOADED.get_or_init(|| Self::load().map(Mutex::new)).as_ref()?.lock().ok()
    }

    fn load() -> Option<Self> {
        // SAFETY: the types are those of pfmlib.h for this soname, and the library is never unloaded
        // while its functions are held.
        unsafe {
            let library = libloading::Library::new("libpfm.so.4").ok()?;
            (library.get::<extern "C" fn() -> c_int>(b"pfm_initialize").ok()?() == 0).then_some(())?;
            Some(Self {
                encode: *library.get(b"pfm_get_os_event_encoding").ok()?,
                pmu_info: *library.get(b"pfm_get_pmu_info").ok()?,
                event_info: *library.get(b"pfm_get_event_info").ok()?,
                attribute_info: *library.get(b"pfm_get_event_attr_info").ok()?,
                next_event: *library.get(b"pfm_get_event_next").ok()?,
                describe_error: *library.get(b"pfm_strerror").ok()?,
                _library: library,
            })
        }
    }

    fn pmu(&self, model: c_int) -> Option<PmuInfo> {
        let mut info = PmuInfo::default();
        // SAFETY: the library checks the number, and writes within the structure.
        (unsafe { (self.pmu_info)(model, &mut info) } == 0).then_some(info)
    }

    fn event(&self, index: c_int) -> Option<EventInfo> {
        let mut info = EventInfo::default();
        // SAFETY: the library checks the number, and writes within the structure.
        (unsafe { (self.event_info)(index, OS_PERF_EVENT, &mut info) } == 0).then_some(info)
    }

    fn unit_mask(&self, event: c_int, index: c_int) -> Option<AttributeInfo> {
        let mut info = AttributeInfo::default();
        // SAFETY: the library checks the numbers, and writes within the structure.
        let result = unsafe { (self.attribute_info)(event, index, OS_PERF_EVENT, &mut info) };
        (result == 0 && info.kind == UNIT_MASK).then_some(info)
    }

    /// `None` for a name that is no vendor's event here, and the library's words for a malformed one.
    pub fn encode(&self, name: &str) -> Result<Option<Encoded>, String> {
        let (Ok(name), mut event) = (CString::new(name), Builder::new(Raw::new(0))) else { return Ok(None) };
        let mut request =
            Request { attributes: std::ptr::from_mut(event.attrs_mut()).cast(), ..Request::default() };
        // SAFETY: the name and the attributes outlive the call, and the attributes state their own size.
        match unsafe { (self.encode)(name.as_ptr(), KERNEL_AND_USER, OS_PERF_EVENT, &mut request) } {
            0 => {}
            NOT_FOUND => return Ok(None),
            error => return Err((self.describe_error)(error).get()),
        }
        Ok(self.event(request.index).and_then(|info| {
            let kind = self.pmu(info.model)?.kind;
            let (name, precise) = (info.name.get(), info.flags & 1 == 1);
            matches!(kind, CORE_PMU | UNCORE_PMU).then_some(Encoded {
                event,
                name,
                core: kind == CORE_PMU,
                precise,
            })
        }))
    }

    /// The events of this machine's cores, as the PMU, `EVENT[:MASK]` and a description.
    pub fn core_events(&self) -> Vec<(String, String, String)> {
        let present = |pmu: &PmuInfo| pmu.flags & 1 == 1 && pmu.kind == CORE_PMU;
        let mut events = Vec::new();
        for pmu in (0..MODELS).filter_map(|model| self.pmu(model)).filter(present) {
            let indices =
                std::iter::successors(Some(pmu.first_event), |&index| Some((self.next_event)(index)));
            for (index, event) in indices.map_while(|index| Some((index, self.event(index)?))) {
                let (name, before) = (event.name.get(), events.len());
                events.extend((0..event.attributes).filter_map(|mask| self.unit_mask(index, mask)).map(
                    |mask| (pmu.name.get(), format!("{name}:{}", mask.name.get()), mask.description.get()),
                ));
                if events.len() == before {
                    events.push((pmu.name.get(), name, event.description.get()));
                }
            }
        }
        events
    }
}

const _: () = assert!(size_of::<PmuInfo>() == 56 && size_of::<Request>() == 40);
const _: () = assert!(size_of::<EventInfo>() == 64 && size_of::<AttributeInfo>() == 64);
