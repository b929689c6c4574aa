//! Has one loaded library call functions of ours in place of some that it imports.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Release};

use libc::{Elf64_Sym, PT_DYNAMIC, PT_GNU_RELRO, PT_LOAD, dl_phdr_info};

const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_JMPREL: usize = 23;

/// An `Elf64_Rela`.
#[repr(C)]
struct Relocation {
    offset: usize,
    info: u64,
    addend: i64,
}

struct Request<'a> {
    address: usize,
    functions: &'a [(&'a CStr, *const ())],
}

/// Rewrites the linkage table of the library that holds `address`. A table that the loader has
/// made read-only is left as it is.
///
/// # Safety
///
/// Each function must be able to stand in for the one of its name at any moment, also alone.
pub unsafe fn redirect(address: *const (), functions: &[(&CStr, *const ())]) {
    unsafe extern "C" fn visit(library: *mut dl_phdr_info, _: usize, data: *mut c_void) -> c_int {
        // SAFETY: the loader describes a library that stays loaded meanwhile, and `data` is the request.
        unsafe { rewrite(&*library, &*data.cast()) }.is_some().into()
    }

    let mut request = Request { address: address.addr(), functions };
    // SAFETY: `visit` takes a request.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut request).cast()) };
}

/// # Safety
///
/// As for `redirect`. glibc must have loaded the library, since it makes the addresses of the
/// dynamic section absolute.
unsafe fn rewrite(library: &dl_phdr_info, request: &Request) -> Option<()> {
    let base = library.dlpi_addr as usize;
    // SAFETY: the loader gives that many headers.
    let headers =
        unsafe { std::slice::from_raw_parts(library.dlpi_phdr, library.dlpi_phnum.into()) };
    let segments = |kind| {
        let of_kind = headers.iter().filter(move |header| header.p_type == kind);
        of_kind.map(|x| base + x.p_vaddr as usize..base + (x.p_vaddr + x.p_memsz) as usize)
    };
    segments(PT_LOAD).find(|segment| segment.contains(&request.address))?;
    let dynamic = segments(PT_DYNAMIC).next()?;

    // SAFETY: the dynamic section has pairs of a tag and a value. It says where the relocations of the
    // linkage table are, and each of those names a slot and a symbol. A slot outside RELRO is writable.
    unsafe {
        let entries =
            std::slice::from_raw_parts(dynamic.start as *const [usize; 2], dynamic.len() / 16);
        let entry = |tag| entries.iter().find(|entry| entry[0] == tag).map(|entry| entry[1]);
        let symbols = entry(DT_SYMTAB)? as *const Elf64_Sym;
        let names = entry(DT_STRTAB)? as *const c_char;
        let count = entry(DT_PLTRELSZ)? / size_of::<Relocation>();
        for relocation in std::slice::from_raw_parts(entry(DT_JMPREL)? as *const Relocation, count)
        {
            let symbol = &*symbols.add((relocation.info >> 32) as usize);
            let name = CStr::from_ptr(names.add(symbol.st_name as usize));
            let slot = base + relocation.offset;
            if let Some((_, function)) = request.functions.iter().find(|(own, _)| *own == name)
                && !segments(PT_GNU_RELRO).any(|segment| segment.contains(&slot))
            {
                AtomicUsize::from_ptr(slot as *mut usize).store(*function as usize, Release);
            }
        }
    }
    Some(())
}
