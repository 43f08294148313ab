//! Locked host memory, which devices may reach at another address than the host does.
//!
//! A trace has only the host's addresses. So capture translates one way, and a replay the other.

#[derive(Clone, Copy)]
struct Lock {
    host: u64,
    device: u64,
    len: u64,
}

/// The locks whose addresses differ. A program has few at a time.
#[derive(Default)]
pub struct Locks(Vec<Lock>);

impl Locks {
    pub fn add(&mut self, host: u64, device: u64, len: u64) {
        self.0.extend((host != device).then_some(Lock { host, device, len }));
    }

    pub fn remove(&mut self, host: u64) {
        self.0.iter().position(|it| it.host == host).map(|at| self.0.remove(at));
    }

    fn translate(&self, address: u64, sides: impl Fn(&Lock) -> [u64; 2]) -> u64 {
        let moved = self.0.iter().rev().find_map(|lock| {
            let [from, to] = sides(lock);
            address.checked_sub(from).filter(|offset| *offset < lock.len).map(|offset| to + offset)
        });
        moved.unwrap_or(address)
    }

    pub fn to_host(&self, address: u64) -> u64 {
        self.translate(address, |it| [it.device, it.host])
    }

    pub fn to_device(&self, address: u64) -> u64 {
        self.translate(address, |it| [it.host, it.device])
    }

    /// Translates each aligned word of a kernel's arguments, with one of the two methods above.
    pub fn in_words(&self, bytes: &mut [u8], translate: fn(&Self, u64) -> u64) {
        for word in bytes.as_chunks_mut().0 {
            *word = translate(self, u64::from_le_bytes(*word)).to_le_bytes();
        }
    }
}
