// SPDX-License-Identifier: MIT
#include "daemon/systemd.h"

#include <inttypes.h>
#include <systemd/sd-daemon.h>

#define PATIENT_MICROSECONDS (3600 * UINT64_C(1000000))

void supervisor_find(struct supervisor *supervisor)
{
	if (sd_watchdog_enabled(false, &supervisor->watchdog_microseconds) <= 0)
		supervisor->watchdog_microseconds = 0;
}

void supervisor_say_ready(void)
{
	sd_notify(false, "READY=1");
}

void supervisor_say_stopping(void)
{
	sd_notify(false, "STOPPING=1");
}

double supervisor_reassure(const struct supervisor *supervisor, double most)
{
	if (!supervisor->watchdog_microseconds)
		return most;
	sd_notify(false, "WATCHDOG=1");
	return MIN((double)supervisor->watchdog_microseconds / 1e6 / 4, most);
}

void supervisor_ask_patience(const struct supervisor *supervisor, bool patient)
{
	uint64_t usual = supervisor->watchdog_microseconds;

	if (usual)
		sd_notifyf(false, "WATCHDOG_USEC=%" PRIu64,
			   patient ? MAX(usual, PATIENT_MICROSECONDS) : usual);
}
