// The service's answers: pages, JSON and the metrics of all runs. Any thread may call them.
#pragma once

#include "metrics/server/routes.h"
#include "toolkit/service/runs.h"

namespace steptare::internal {

// With `alone_opens`, the page of the only run stands in place of a list of one.
Routes ServiceRoutes(const Runs& runs, bool alone_opens);

}  // namespace steptare::internal
