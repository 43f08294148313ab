//! A machine's agents and their pools of global memory, by handle and by what a trace stores.

use hrr_api::{Agent, AgentPool, Style};

use crate::library::Function::*;
use crate::library::Hsa;

// Attributes of an agent.
const DEVICE_TYPE: u64 = 17;
const PRODUCT_NAME: u64 = 0xA009;
// Attributes of a pool.
const SEGMENT: u64 = 0;
const GLOBAL_FLAGS: u64 = 1;
const SIZE: u64 = 2;

#[derive(Default)]
pub struct Topology {
    agents: Vec<(Agent, u64)>,
    /// A region has the handle of its pool.
    pools: Vec<(AgentPool, u64)>,
}

fn meaning<T: Copy>(all: &[(T, u64)], handle: u64) -> Option<T> {
    all.iter().find(|(_, own)| *own == handle).map(|(it, _)| *it)
}

impl Topology {
    /// Asks a runtime that has been started.
    pub fn of(hsa: &Hsa) -> Self {
        let (mut all, mut counts) = (Self::default(), [0, 0]);
        for handle in hsa.list(hsa_iterate_agents, &[]) {
            let Some(kind @ 0..2) = hsa.get(hsa_agent_get_info, &[handle, DEVICE_TYPE]) else {
                continue;
            };
            let agent = [Agent::Cpu, Agent::Gpu][kind as usize](counts[kind as usize]);
            counts[kind as usize] += 1;
            all.agents.push((agent, handle));
            for pool in hsa.list(hsa_amd_agent_iterate_memory_pools, &[handle]) {
                let about = |attribute| hsa.get(hsa_amd_memory_pool_get_info, &[pool, attribute]);
                if let (Some(0), Some(flags)) = (about(SEGMENT), about(GLOBAL_FLAGS)) {
                    all.pools.push((AgentPool { agent, flags: flags as u8 }, pool));
                }
            }
        }
        all
    }

    pub fn agent_of(&self, handle: u64) -> Option<Agent> {
        meaning(&self.agents, handle)
    }

    /// What a trace stores for the handle of an agent or, with [`Style::AgentPool`], of a pool.
    pub fn stored(&self, style: Style, handle: u64) -> Option<u64> {
        match style {
            Style::AgentPool => meaning(&self.pools, handle).map(AgentPool::stored),
            _ => self.agent_of(handle).map(Agent::stored),
        }
    }

    /// The reverse of [`Self::stored`]. It is 0, which the runtime refuses, if there is no such thing.
    pub fn handle(&self, style: Style, stored: u64) -> u64 {
        match style {
            Style::AgentPool => AgentPool::of_stored(stored).map_or(0, |it| self.pool(it)),
            _ => Agent::of_stored(stored).map_or(0, |it| self.agent(it)),
        }
    }

    /// The first CPU stands in for one that this machine lacks.
    fn here(&self, agent: Agent) -> Agent {
        let is_here = agent.gpu().is_some() || self.agents.iter().any(|(it, _)| *it == agent);
        if is_here { agent } else { Agent::Cpu(0) }
    }

    pub(crate) fn agent(&self, agent: Agent) -> u64 {
        self.agents.iter().find(|(it, _)| *it == self.here(agent)).map_or(0, |(_, handle)| *handle)
    }

    /// The agent's pool that is most like this one.
    pub(crate) fn pool(&self, wanted: AgentPool) -> u64 {
        let own = self.pools.iter().filter(|(it, _)| it.agent == self.here(wanted.agent));
        let distance = |it: &AgentPool| {
            (it.is_fine_grained() != wanted.is_fine_grained(), it.flags ^ wanted.flags)
        };
        own.min_by_key(|(it, _)| distance(it)).map_or(0, |(_, handle)| *handle)
    }

    pub(crate) fn main_pool(&self, gpu: u16) -> u64 {
        self.pool(AgentPool { agent: Agent::Gpu(gpu), flags: AgentPool::COARSE_GRAINED })
    }

    pub(crate) fn gpus(&self) -> Vec<u64> {
        self.agents.iter().filter(|(it, _)| it.gpu().is_some()).map(|(_, handle)| *handle).collect()
    }

    pub fn name(&self, hsa: &Hsa, gpu: u16) -> String {
        let name = hsa.text(hsa_agent_get_info, [self.agent(Agent::Gpu(gpu)), PRODUCT_NAME], 64);
        String::from_utf8_lossy(&name).into()
    }

    /// With its features, as in `gfx90a:sramecc+:xnack-`.
    pub fn architecture(&self, hsa: &Hsa, gpu: u16) -> String {
        let sets = hsa.list(hsa_agent_iterate_isas, &[self.agent(Agent::Gpu(gpu))]);
        let name = sets.first().and_then(|&set| {
            Some(hsa.text(
                hsa_isa_get_info_alt,
                [set, 1],
                hsa.get(hsa_isa_get_info_alt, &[set, 0])?,
            ))
        });
        let name = String::from_utf8_lossy(&name.unwrap_or_default()).into_owned();
        name.split_once("--").map_or("", |(_, target)| target).into()
    }

    pub(crate) fn memory(&self, hsa: &Hsa, gpu: u16) -> u64 {
        hsa.get(hsa_amd_memory_pool_get_info, &[self.main_pool(gpu), SIZE]).unwrap_or(0)
    }

    /// Whether the host can be allowed to load and store the first GPU's memory.
    pub fn host_reaches_memory(&self, hsa: &Hsa) -> bool {
        let access = [self.agent(Agent::Cpu(0)), self.main_pool(0), 0];
        hsa.get(hsa_amd_agent_memory_pool_get_info, &access).is_some_and(|it| it != 0)
    }
}
