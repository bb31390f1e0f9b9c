// Signal handlers. They are the process's, so their state is too.
#pragma once

#include <string>

namespace shardvox::comm::signals {

/// From now on this signal asks the job to save and stop, and no longer ends the process.
void stop_on(int signal);

/// From now on the first Ctrl-C asks the job to save and stop, and prints `notice`. The second ends
/// the process. `notice` is kept, so it should be a literal.
void stop_on_interrupt(const char* notice);

/// The last signal that asked the job to stop, or 0.
int stop_request();

/// mpirun waits for a host that it cannot reach long after the ranks are gone. If it started this
/// process, a detached child ends it should it still be there after this long.
void end_launcher_within(double seconds);

/// On a crash, prints `who` and the activity before the process dies.
void report_crashes(const std::string& who);

}  // namespace shardvox::comm::signals
