//! NCCL's two binary trees over the pods of a group. A pod that has children in one tree has none in the other.

/// The number of trees, each of which carries an equal share of the data.
pub const TREES: u32 = 2;

/// Returns the parent of a pod in one of the trees over so many `pods`. A root has none.
pub fn parent(tree: u32, pod: u32, pods: u32) -> Option<u32> {
    if tree == 0 {
        return first_tree_parent(pod, pods);
    }
    // The second tree is the mirror of the first. With an odd number of pods, it is the first moved on by one.
    if pods.is_multiple_of(2) {
        first_tree_parent(pods - 1 - pod, pods).map(|parent| pods - 1 - parent)
    } else {
        first_tree_parent((pod + pods - 1) % pods, pods).map(|parent| (parent + 1) % pods)
    }
}

/// Pod 0 is the root, and the lowest set bit of any other pod's number gives its height.
fn first_tree_parent(pod: u32, pods: u32) -> Option<u32> {
    let lowest_bit = 1u32.checked_shl(pod.trailing_zeros())?;
    let above = (pod - lowest_bit) | (2 * lowest_bit);
    Some(if above < pods { above } else { pod - lowest_bit })
}

/// Returns the most hops between a pod and the root of its tree.
pub fn depth(pods: u32) -> u32 {
    pods.next_power_of_two().ilog2()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_trees_have_their_depth_and_give_no_pod_more_than_two_children_in_all() {
        let parents = |tree| Vec::from_iter((0..6).map(|pod| parent(tree, pod, 6)));
        assert_eq!(parents(0), [None, Some(2), Some(4), Some(2), Some(0), Some(4)]);
        assert_eq!(parents(1), [Some(1), Some(5), Some(3), Some(1), Some(3), None]);
        for pods in 2..200 {
            let mut children = vec![0; pods as usize];
            for tree in 0..TREES {
                let hops = |pod| std::iter::successors(Some(pod), |&pod| parent(tree, pod, pods)).count() as u32 - 1;
                assert_eq!((0..pods).map(hops).max(), Some(depth(pods)), "{pods}");
                for parent in (0..pods).filter_map(|pod| parent(tree, pod, pods)) {
                    children[parent as usize] += 1;
                }
            }
            assert!(children.iter().all(|&count| count <= 2), "{pods}");
        }
    }
}
