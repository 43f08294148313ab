//! HSA's agents and memory pools, as a trace stores them.
//!
//! A program gets their handles by iterating, and the handles differ from run to run. So a trace
//! stores what each one means.

use std::fmt::{self, Display};

/// A GPU or a CPU, with its number among those of its kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Agent {
    Gpu(u16),
    Cpu(u16),
}

/// A pool, or a region, of global memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AgentPool {
    pub agent: Agent,
    /// Its `hsa_amd_memory_pool_global_flag_t`.
    pub flags: u8,
}

impl Agent {
    /// What is stored for a handle that stands for no agent or pool.
    pub const UNKNOWN: u64 = u64::MAX;

    pub fn stored(self) -> u64 {
        match self {
            Self::Gpu(number) => number.into(),
            Self::Cpu(number) => 1 << 16 | u64::from(number),
        }
    }

    pub fn of_stored(stored: u64) -> Option<Self> {
        [Self::Gpu, Self::Cpu].get((stored >> 16) as usize).map(|kind| kind(stored as u16))
    }

    pub fn gpu(self) -> Option<u16> {
        if let Self::Gpu(number) = self { Some(number) } else { None }
    }
}

impl AgentPool {
    pub const FOR_ARGUMENTS: u8 = 1;
    pub const COARSE_GRAINED: u8 = 4;

    pub fn stored(self) -> u64 {
        self.agent.stored() << 8 | u64::from(self.flags)
    }

    pub fn of_stored(stored: u64) -> Option<Self> {
        Some(Self { agent: Agent::of_stored(stored >> 8)?, flags: stored as u8 })
    }

    pub fn is_fine_grained(self) -> bool {
        self.flags & Self::COARSE_GRAINED == 0
    }
}

impl Display for Agent {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Gpu(number) => write!(f, "GPU {number}"),
            Self::Cpu(number) => write!(f, "CPU {number}"),
        }
    }
}

impl Display for AgentPool {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let kind = match self.is_fine_grained() {
            _ if self.flags & Self::FOR_ARGUMENTS != 0 => "kernarg",
            true => "fine-grained",
            false => "coarse-grained",
        };
        write!(f, "{kind} pool of {}", self.agent)
    }
}
