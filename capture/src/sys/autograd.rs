//! Asks PyTorch's autograd engine which operation the calling thread is differentiating.
#![allow(unsafe_code)]

use std::mem::transmute;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, Ordering::AcqRel};

use super::memory::read_number;
use super::objects;

/// Offsets in a `torch::autograd::Node`.
const SEQUENCE_NUMBER: u64 = 24;
const THREAD: u64 = 48;

/// An operation of a forward pass: PyTorch's number for its thread, and its number in that thread.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Operation {
    pub thread: u64,
    pub number: u64,
}

impl Operation {
    /// Whether the node only adds a gradient to its weight, and so stands for no operation.
    pub fn accumulates(self) -> bool {
        self.number == u64::MAX
    }
}

pub struct Autograd {
    /// Stores a `std::shared_ptr`: the node, and the block that counts its references.
    current_node: extern "C" fn(&mut [u64; 2]),
    current_thread: extern "C" fn() -> u64,
}

impl Autograd {
    pub fn find() -> Option<&'static Self> {
        static FOUND: OnceLock<Option<Autograd>> = OnceLock::new();
        objects::each(|object| {
            if FOUND.get().is_none() && object.file_name() == b"libtorch_cpu.so" {
                let _ = FOUND.set(Self::of(object));
            }
        });
        FOUND.get()?.as_ref()
    }

    fn of(object: &objects::Object) -> Option<Self> {
        // This is the deleter of a node's `std::shared_ptr`. Without it, nodes have another layout.
        object.function(c"_ZN5torch8autograd10deleteNodeEPNS0_4NodeE")?;
        let node = object.function(c"_ZN5torch8autograd16get_current_nodeEv")?;
        let thread = object.function(c"_ZN2at14RecordFunction15currentThreadIdEv")?;
        // SAFETY: these are the functions' signatures.
        unsafe {
            Some(Self {
                current_node: transmute::<usize, extern "C" fn(&mut [u64; 2])>(node),
                current_thread: transmute::<usize, extern "C" fn() -> u64>(thread),
            })
        }
    }

    /// The calling thread's operation of this number.
    pub fn operation(&self, number: u64) -> Operation {
        Operation { thread: (self.current_thread)(), number }
    }

    /// `None` outside a backward pass.
    pub fn current(&self) -> Option<Operation> {
        let mut pointer = [0; 2];
        (self.current_node)(&mut pointer);
        let (node @ 1.., counts @ 1..) = pointer.into() else { return None };
        // SAFETY: the thread holds a reference of its own while it runs the node. So the node is
        // alive, and giving this one back frees nothing. The count follows a pointer in its block.
        unsafe {
            AtomicI32::from_ptr((counts + 8) as *mut i32).fetch_sub(1, AcqRel);
            let [thread, number] = [THREAD, SEQUENCE_NUMBER].map(|at| read_number(node + at, 8));
            Some(Operation { thread, number })
        }
    }
}
