use std::collections::VecDeque;

/// Items under small numbers, which are reused in turn so that memory is walked in order.
pub struct Pool<T> {
    pub items: Vec<T>,
    free: VecDeque<u32>,
}

impl<T> Pool<T> {
    pub fn new() -> Self {
        Self { items: Vec::new(), free: VecDeque::new() }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.items.len() - self.free.len()
    }

    #[inline(always)]
    pub fn insert(&mut self, item: T) -> u32 {
        let Some(number) = self.free.pop_front() else {
            self.items.push(item);
            return self.items.len() as u32 - 1;
        };
        self.items[number as usize] = item;
        number
    }

    #[inline(always)]
    pub fn release(&mut self, number: u32) {
        self.free.push_back(number);
    }
}
