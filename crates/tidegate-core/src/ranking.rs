//! An indexed heap.

const ABSENT: usize = usize::MAX;

/// A binary min-heap of small ids, in which any id can be moved or removed in logarithmic time.
#[derive(Debug)]
pub struct Ranking<R> {
    heap: Vec<(R, usize)>,
    /// Where each id is in `heap`.
    position: Vec<usize>,
}

impl<R> Default for Ranking<R> {
    fn default() -> Self {
        Self { heap: Vec::new(), position: Vec::new() }
    }
}

impl<R: Ord + Copy> Ranking<R> {
    pub(crate) fn len(&self) -> usize {
        self.heap.len()
    }

    /// The id with the lowest rank.
    pub fn first(&self) -> Option<usize> {
        self.heap.first().map(|(_, id)| *id)
    }

    /// The same, with its rank.
    pub(crate) fn first_ranked(&self) -> Option<(usize, R)> {
        self.heap.first().map(|(rank, id)| (*id, *rank))
    }

    /// Adds an id, or changes its rank. Changing a rank allocates nothing.
    #[inline(always)]
    pub fn set(&mut self, id: usize, rank: R) {
        match self.position.get(id) {
            Some(&at) if at != ABSENT => self.heap[at].0 = rank,
            _ => {
                self.position.resize(self.position.len().max(id + 1), ABSENT);
                self.position[id] = self.heap.len();
                self.heap.push((rank, id));
            }
        }
        if self.heap.len() > 1 {
            self.sift(self.position[id]);
        }
    }

    /// Takes out an id, and returns whether it was there.
    pub fn remove(&mut self, id: usize) -> bool {
        let at = self.position.get_mut(id).map_or(ABSENT, |at| std::mem::replace(at, ABSENT));
        if at == ABSENT {
            return false;
        }
        self.heap.swap_remove(at);
        if let Some((_, moved)) = self.heap.get(at) {
            self.position[*moved] = at;
            self.sift(at);
        }
        true
    }

    fn sift(&mut self, mut at: usize) {
        while at > 0 && self.heap[at].0 < self.heap[(at - 1) / 2].0 {
            at = self.swap(at, (at - 1) / 2);
        }
        loop {
            let children = 2 * at + 1..(2 * at + 3).min(self.heap.len());
            match children.min_by_key(|child| self.heap[*child].0) {
                Some(child) if self.heap[child].0 < self.heap[at].0 => at = self.swap(at, child),
                _ => return,
            }
        }
    }

    fn swap(&mut self, from: usize, to: usize) -> usize {
        self.heap.swap(from, to);
        self.position[self.heap[from].1] = from;
        self.position[self.heap[to].1] = to;
        to
    }
}
