//! Where redirected sockets were going, by the source address that the gate sees.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use sentinel_ebpf::{Endpoint, Origin};

const TCP: u16 = 6;
const FRESH: u32 = 1;
const ACCEPTED: u32 = 2;

/// One slot for each port of each transport and family. The shim binds a socket and fills its slot before it connects.
#[repr(C)]
pub struct Origins([[Slot; 1 << 16]; 4]);

#[repr(C)]
struct Slot {
    state: AtomicU32,
    source: AtomicU32,
    origin: [AtomicU32; 6],
}

impl Origins {
    /// For the gate: the origin of the socket at `source`, or `None` if it is not a watched one. A TCP socket's is
    /// given only once, so a stranger who gets the port later is not served.
    pub fn claim(&self, source: &Endpoint) -> Option<Origin> {
        let origin = self.get(source)?;
        let is_first = || self.slot(source).state.compare_exchange(FRESH, ACCEPTED, Relaxed, Relaxed).is_ok();
        (source.protocol != TCP || is_first()).then_some(origin)
    }

    /// The origin of the latest socket at `source`.
    pub fn get(&self, source: &Endpoint) -> Option<Origin> {
        let slot = self.slot(source);
        (slot.state.load(Acquire) != 0 && slot.source.load(Relaxed) == digest(source))
            .then(|| bytemuck::cast(slot.origin.each_ref().map(|word| word.load(Relaxed))))
    }

    /// Notes where the socket at `source` is going.
    pub fn register(&self, source: &Endpoint, origin: Origin) {
        let slot = self.slot(source);
        slot.source.store(digest(source), Relaxed);
        for (word, value) in slot.origin.iter().zip(bytemuck::cast::<_, [u32; 6]>(origin)) {
            word.store(value, Relaxed);
        }
        slot.state.store(FRESH, Release);
    }

    fn slot(&self, source: &Endpoint) -> &Slot {
        let is_v4 = source.address[..3] == [0, 0, 0xffff_u32.to_be()];
        &self.0[usize::from(source.protocol == TCP) * 2 + usize::from(is_v4)][usize::from(source.port)]
    }
}

fn digest(source: &Endpoint) -> u32 {
    source.address.iter().fold(0, |digest, word| digest.rotate_left(7) ^ word)
}
