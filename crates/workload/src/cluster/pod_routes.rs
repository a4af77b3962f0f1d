//! The links that traffic takes within a pod. Where two accelerators have no route, others forward for them.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use flitwise_base::transaction::Engine;
use flitwise_cluster::Rank;

use crate::collective::{Group, Route, Routes};
use crate::platform::PodLinks;

/// What some traffic asks of the links of one pod. Accelerators are numbered within the pod.
#[derive(Default)]
pub struct PodLoad {
    /// The picoseconds for which each link is held, with no overhead.
    pub links: Vec<(u32, f64)>,
    /// The bytes that accelerators send, including those that they forward.
    pub bytes: f64,
    /// The most accelerators that send any one byte.
    pub hops: u32,
}

impl PodLoad {
    /// Returns the time of the fullest link.
    pub fn peak(&self) -> f64 {
        self.links.iter().map(|&(_, picos)| picos).fold(0.0, f64::max)
    }
}

pub struct PodRoutes<'a> {
    links: &'a PodLinks,
    accelerators: u32,
    routes: Routes,
    route: Route,
    /// The accelerators that each node has a route to. They are listed when a byte first needs forwarding.
    neighbours: Vec<Vec<u32>>,
    /// The load of one byte between two nodes that have no route, or `None` if nobody can forward it.
    forwarded: HashMap<[u32; 2], Option<Rc<PodLoad>>>,
    exchanges: HashMap<Vec<Rank>, Rc<PodLoad>>,
    ring_byte_times: HashMap<Vec<Rank>, Option<f64>>,
    /// The first two nodes that had traffic and no way to each other.
    pub unreachable: Option<[u32; 2]>,
}

impl<'a> PodRoutes<'a> {
    pub fn new(links: &'a PodLinks, accelerators: u32) -> Self {
        Self {
            links,
            accelerators,
            routes: Routes::new(links.geometry.clone(), links.transports[Engine::Cores as usize], false),
            route: Route::default(),
            neighbours: Vec::new(),
            forwarded: HashMap::new(),
            exchanges: HashMap::new(),
            ring_byte_times: HashMap::new(),
            unreachable: None,
        }
    }

    pub fn link_count(&self) -> u32 {
        self.routes.resources.len() as u32
    }

    /// Tells `add` the picoseconds for which one byte holds each link on its way, and returns the number of its hops.
    #[inline]
    pub fn walk(&mut self, from: u32, to: u32, mut add: impl FnMut(u32, f64)) -> u32 {
        if self.routes.find(from, to, &mut self.route) {
            for share in &self.route.shares {
                add(share.resource as u32, share.fraction / self.routes.resources[share.resource].rate);
            }
            return 1;
        }
        if !self.forwarded.contains_key(&[from, to]) {
            let load = self.forward(from, to).map(Rc::new);
            self.forwarded.insert([from, to], load);
        }
        let Some(load) = &self.forwarded[&[from, to]] else {
            self.unreachable.get_or_insert([from, to]);
            return 0;
        };
        for &(link, picos) in &load.links {
            add(link, picos);
        }
        load.hops
    }

    /// Returns the load of a byte that takes the fewest hops. At each hop it is split evenly among the accelerators
    /// that are one hop nearer to its target.
    fn forward(&mut self, from: u32, to: u32) -> Option<PodLoad> {
        if self.neighbours.is_empty() {
            for node in 0..self.routes.geometry.member_count() {
                let is_neighbour = |&other: &u32| other != node && self.routes.reaches(node, other);
                self.neighbours.push((0..self.accelerators).filter(is_neighbour).collect());
            }
        }
        let mut distances = vec![u32::MAX; self.neighbours.len()];
        distances[to as usize] = 0;
        let mut frontier = vec![to];
        let mut hops = 0;
        while distances[from as usize] == u32::MAX && !frontier.is_empty() {
            hops += 1;
            for node in std::mem::take(&mut frontier) {
                for &neighbour in &self.neighbours[node as usize] {
                    if distances[neighbour as usize] == u32::MAX {
                        distances[neighbour as usize] = hops;
                        frontier.push(neighbour);
                    }
                }
            }
        }
        if distances[from as usize] == u32::MAX {
            return None;
        }

        let mut links = BTreeMap::new();
        let mut shares = BTreeMap::from([(from, 1.0)]);
        for distance in (0..hops).rev() {
            for (node, share) in std::mem::take(&mut shares) {
                let is_nearer = |next: &u32| distances[*next as usize] == distance;
                let nearer = match distance {
                    0 => vec![to],
                    _ => self.neighbours[node as usize].iter().copied().filter(is_nearer).collect(),
                };
                let part = share / nearer.len() as f64;
                for next in nearer {
                    self.walk(node, next, |link, picos| *links.entry(link).or_default() += part * picos);
                    *shares.entry(next).or_default() += part;
                }
            }
        }
        Some(PodLoad { links: links.into_iter().collect(), bytes: hops.into(), hops })
    }

    /// Returns the load if every member sends one byte to every other.
    pub fn exchange(&mut self, members: &[Rank]) -> Rc<PodLoad> {
        if let Some(load) = self.exchanges.get(members) {
            return Rc::clone(load);
        }
        let mut load = PodLoad::default();
        let mut links = vec![0.0; self.routes.resources.len()];
        for &from in members {
            for &to in members.iter().filter(|&&to| to != from) {
                let hops = self.walk(from, to, |link, picos| links[link as usize] += picos);
                load.bytes += f64::from(hops);
                load.hops = load.hops.max(hops);
            }
        }
        load.links = (0..).zip(links).filter(|&(_, picos)| picos > 0.0).collect();
        Rc::clone(self.exchanges.entry(members.to_vec()).or_insert(Rc::new(load)))
    }

    /// Returns the picoseconds in which every member can send one byte round the best set of at most `max_rings` rings,
    /// or `None` if no ring has routes.
    pub fn ring_byte_time(&mut self, members: &[Rank], max_rings: u32) -> Option<f64> {
        *self.ring_byte_times.entry(members.to_vec()).or_insert_with(|| {
            let geometry = self.links.geometry.of_group(&Vec::from_iter(members.iter().map(|&member| member as u16)));
            Group::new(geometry, self.routes.transport, max_rings).ring_rate().map(f64::recip)
        })
    }
}
