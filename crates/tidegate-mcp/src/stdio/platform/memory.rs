//! Huge pages, which only Linux lets us choose.

use memmap2::MmapMut;

/// Our allocator turns huge pages off for the whole process, which keeps it small. A child must not
/// inherit that, and the buffer of a long line asks for them.
pub fn allow_huge_pages(_allow: bool) {
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(!_allow);
}

/// Asks for huge pages from `_offset` on, and for small ones before it.
pub fn use_huge_pages_from(_buffer: &MmapMut, _offset: usize) {
    #[cfg(target_os = "linux")]
    if let Some(rest) = _buffer.len().checked_sub(_offset) {
        let _ = _buffer.advise_range(memmap2::Advice::NoHugePage, 0, _offset);
        let _ = _buffer.advise_range(memmap2::Advice::HugePage, _offset, rest);
    }
}
