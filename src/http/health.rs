//! Whether a node should be sent clients.

use broker::Stage;
use hyper::StatusCode;
use serde_json::json;

use super::{Parts, Response, respond_json};

/// A broker that has lost the quorum stays ready, since its partitions are still served.
pub fn stage(parts: &Parts) -> Stage {
    match (&parts.broker, &parts.controller) {
        (Some((broker, _)), _) => broker.stage(),
        (None, Some((controller, _))) if controller.leadership().leader.is_some() => Stage::Serving,
        (None, _) => Stage::Joining,
    }
}

pub fn readiness(parts: &Parts) -> Response {
    let stage = stage(parts);
    let mut body = match stage {
        Stage::Recovering { logs_done, logs_found } => {
            json!({ "stage": "recovering", "logs_done": logs_done, "logs_found": logs_found })
        }
        Stage::Joining => json!({ "stage": "joining" }),
        Stage::Serving => json!({ "stage": "serving" }),
        Stage::Fenced => json!({ "stage": "fenced" }),
        Stage::Stopping => json!({ "stage": "stopping" }),
    };
    body["ready"] = (stage == Stage::Serving).into();
    respond_json(
        if stage == Stage::Serving { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE },
        &body,
    )
}
