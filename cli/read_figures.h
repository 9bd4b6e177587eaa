// A job's figures, from one pass over its logs.
#pragma once

#include "cli/choose_job.h"
#include "metrics/findings/job_figures.h"

namespace steptare::reports {

// Throws internal::BadLog.
JobFigures ReadFigures(const Job& job, const Warn& warn);

}  // namespace steptare::reports
