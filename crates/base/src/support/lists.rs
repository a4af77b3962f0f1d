//! Many short queues that share one allocation.

use super::growth::push_sparingly;
use super::prefetch;

/// Holds the items of many first-in, first-out lists, so that an empty list costs only eight bytes.
#[derive(Clone)]
pub struct Lists<T> {
    nodes: Vec<Node<T>>,
    /// The head of the chain of free nodes.
    free: u32,
}

/// The handle of one list. It must always be used with the same [`Lists`].
#[derive(Clone)]
pub struct List {
    head: u32,
    tail: u32,
}

#[derive(Clone)]
struct Node<T> {
    item: Option<T>,
    next: u32,
}

/// Ends a chain of nodes. It is beyond the end of `nodes`.
const END: u32 = u32::MAX;

const _: () = assert!(size_of::<List>() == 8);

impl Default for List {
    fn default() -> Self {
        Self { head: END, tail: END }
    }
}

impl List {
    pub fn is_empty(&self) -> bool {
        self.head == END
    }
}

impl<T> Default for Lists<T> {
    fn default() -> Self {
        Self { nodes: Vec::new(), free: END }
    }
}

impl<T> Lists<T> {
    #[inline(always)]
    pub fn push(&mut self, list: &mut List, item: T) {
        let node = Node { item: Some(item), next: END };
        let index = match self.nodes.get_mut(self.free as usize) {
            Some(slot) => {
                let index = self.free;
                self.free = slot.next;
                *slot = node;
                index
            }
            None => {
                push_sparingly(&mut self.nodes, node);
                self.nodes.len() as u32 - 1
            }
        };
        // The next free node may have been freed long ago, and have left the cache.
        if let Some(next_free) = self.nodes.get(self.free as usize) {
            prefetch::whole(next_free);
        }
        match list.head {
            END => list.head = index,
            _ => self.nodes[list.tail as usize].next = index,
        }
        list.tail = index;
    }

    #[inline(always)]
    pub fn pop(&mut self, list: &mut List) -> Option<T> {
        let index = list.head;
        let node = self.nodes.get_mut(index as usize)?;
        list.head = std::mem::replace(&mut node.next, self.free);
        self.free = index;
        let item = node.item.take();
        if let Some(head) = self.nodes.get(list.head as usize) {
            prefetch::whole(head);
        }
        item
    }

    #[inline(always)]
    pub fn front(&self, list: &List) -> Option<&T> {
        self.nodes.get(list.head as usize)?.item.as_ref()
    }

    #[inline(always)]
    pub fn back_mut(&mut self, list: &List) -> Option<&mut T> {
        if list.is_empty() { None } else { self.nodes[list.tail as usize].item.as_mut() }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;
    use crate::support::Rng;

    #[test]
    fn behaves_as_separate_queues_and_reuses_its_nodes() {
        let mut rng = Rng::new(2, &[]);
        let mut lists = Lists::default();
        let mut pairs: [(List, VecDeque<u32>); 5] = Default::default();
        for item in 0..20_000 {
            let (list, model) = &mut pairs[rng.below(5) as usize];
            if model.len() < 8 && rng.below(2) == 0 {
                lists.push(list, item);
                model.push_back(item);
            } else {
                assert_eq!(lists.pop(list), model.pop_front());
            }
            assert_eq!(lists.front(list), model.front());
            assert_eq!(lists.back_mut(list), model.back_mut());
        }
        assert!(lists.nodes.len() <= 40);
    }
}
