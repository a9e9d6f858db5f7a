// SPDX-License-Identifier: MIT
#include "base/energy.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"

/* Only root may read the counters on most systems. */
static bool read_text(const struct energy_meter *meter, int package, const char *name,
		      char text[32])
{
	char path[PATH_MAX];
	FILE *file;

	snprintf(path, sizeof(path), "%s/intel-rapl:%d/%s", meter->folder, package, name);
	file = fopen(path, "re");
	if (!file)
		return false;
	text = fgets(text, 32, file);
	fclose(file);
	return text;
}

static int64_t read_number(const struct energy_meter *meter, int package, const char *name)
{
	char text[32];

	return read_text(meter, package, name, text) ? strtoll(text, NULL, 10) : -1;
}

void energy_start(struct energy_meter *meter, const char *folder)
{
	*meter = (struct energy_meter){ .folder = folder };
	for (int i = 0; i < ENERGY_PACKAGES; i++) {
		char name[32];

		/* A zone such as "psys" would count the packages again. */
		if (read_text(meter, i, "name", name) &&
		    !strncmp(name, "package", strlen("package")))
			meter->readings[i] = read_number(meter, i, "energy_uj");
		else
			meter->readings[i] = -1;
	}
}

double energy_joules(struct energy_meter *meter)
{
	bool known = false;

	for (int i = 0; i < ENERGY_PACKAGES; i++) {
		int64_t now = meter->readings[i] < 0 ? -1 : read_number(meter, i, "energy_uj");

		if (now < 0)
			continue;
		if (now < meter->readings[i])
			meter->total += read_number(meter, i, "max_energy_range_uj");
		meter->total += now - meter->readings[i];
		meter->readings[i] = now;
		known = true;
	}
	return known ? (double)meter->total * 1e-6 : NAN;
}
