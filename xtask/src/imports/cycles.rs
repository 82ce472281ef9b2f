//! Finds the cycles among a crate's modules.

use std::collections::BTreeSet;

use super::modules::PathSegments;

/// Pairs of a module and another that it uses.
type ModuleUses = BTreeSet<(PathSegments, PathSegments)>;

/// One line for each use that is part of a cycle, such as `a::b uses c`.
///
/// Modules are compared one by one, and then as folders: no file of `a` may use a file of `c` if another file of `c`
/// uses one of `a`.
pub fn find(uses: &ModuleUses) -> Vec<String> {
    let folders: ModuleUses = uses.iter().filter_map(|(user, used)| as_siblings(user, used)).collect();
    let in_cycle = |(user, used): &&(PathSegments, PathSegments)| {
        reaches(uses, used, user)
            || as_siblings(user, used).is_some_and(|(user, used)| reaches(&folders, &used, &user))
    };
    uses.iter().filter(in_cycle).map(|(user, used)| format!("{} uses {}", name(user), name(used))).collect()
}

/// The two children of the nearest module that has both below it. `None` if one is below the other.
fn as_siblings(one: &[String], other: &[String]) -> Option<(PathSegments, PathSegments)> {
    let depth = one.iter().zip(other).position(|(a, b)| a != b)?;
    Some((one[..=depth].to_vec(), other[..=depth].to_vec()))
}

fn reaches(uses: &ModuleUses, from: &PathSegments, to: &PathSegments) -> bool {
    let (mut seen, mut next) = (BTreeSet::new(), vec![from]);
    while let Some(module) = next.pop() {
        if seen.insert(module) {
            let own =
                uses.range((module.clone(), PathSegments::new())..).take_while(|(user, _)| user == module);
            next.extend(own.map(|(_, used)| used));
        }
    }
    seen.contains(to)
}

fn name(module: &[String]) -> String {
    if module.is_empty() { "crate".to_owned() } else { module.join("::") }
}
