use super::prefetch;

/// Many first-in, first-out lists in one allocation, so that an empty list costs eight bytes.
#[derive(Clone)]
pub struct Lists<T> {
    nodes: Vec<Node<T>>,
    free: u32,
}

/// One list of a [`Lists`].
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

const END: u32 = u32::MAX;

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
            Some(slot) => std::mem::replace(&mut self.free, std::mem::replace(slot, node).next),
            None => {
                super::push_sparingly(&mut self.nodes, node);
                self.nodes.len() as u32 - 1
            }
        };
        // Nodes that were freed a window ago have gone cold.
        self.nodes.get(self.free as usize).into_iter().for_each(prefetch::whole);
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
        self.nodes.get(list.head as usize).into_iter().for_each(prefetch::whole);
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
