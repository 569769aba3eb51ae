static volatile int sum;

__attribute__((noipa)) int plugin_add(int n)
{
	return sum += n;
}

__attribute__((constructor)) static void start(void)
{
	plugin_add(100);
}
