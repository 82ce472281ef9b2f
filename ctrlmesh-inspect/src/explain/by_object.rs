//! What the controllers that a question names make of its object, under `by: Object`.

use ctrlmesh_api::resource::names::plural_of;
use ctrlmesh_policy::shard::{ObjectPlacement, Shard, ShardView};
use ctrlmesh_wire::request::{RequestInfo, Verb};

use super::question::RequestToExplain;
use super::result::ShardVisibility;

/// The name that decides which shard may write the object. It is empty if the question does not say.
pub(super) fn deciding_name(shard: &Shard, question: &RequestToExplain) -> String {
    let mut object = question.request.clone();
    for controller in &question.controllers {
        match shard.placement(&object, Some(controller)) {
            ObjectPlacement::ByOwnName | ObjectPlacement::Unowned => break,
            ObjectPlacement::ByController => return controller.name.clone(),
            ObjectPlacement::ByChain => {
                let (group, resource) =
                    (controller.group_and_version().0.to_owned(), plural_of(&controller.kind));
                object = RequestInfo { group, resource, name: controller.name.clone(), ..object };
            }
        }
    }
    object.name
}

/// How many of the question's objects are in `view`, which divides the objects of their namespace.
pub(super) fn visibility(view: &ShardView, question: &RequestToExplain) -> ShardVisibility {
    let (RequestInfo { verb, namespace, name, .. }, owner) =
        (&question.request, question.controllers.first());
    let is_of_many = matches!(verb, Verb::List | Verb::Watch | Verb::DeleteCollection) && name.is_empty();
    match view.hiding_name(name, owner) {
        Some("") => ShardVisibility::Some,
        None if is_of_many && owner.is_none() => ShardVisibility::Some,
        _ if view.sees_object(namespace, name, owner) => ShardVisibility::All,
        _ => ShardVisibility::None,
    }
}
